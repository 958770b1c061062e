#pragma once

#include <optional>
#include <string>

namespace ferry::core {

/// A file that one process at a time holds, and removes when it is done. The system drops the lock
/// when the process ends, however it ends. On a file system without locks, everyone gets it.
class LockFile {
 public:
  struct Refusal {
    bool is_held = false;  ///< By another.
    std::string reason;    ///< The system's, if it is not held.
  };

  LockFile() = default;
  LockFile(const LockFile&) = delete;
  LockFile& operator=(const LockFile&) = delete;
  ~LockFile() { release(); }

  /// Makes the file if need be, and takes it without waiting. This must hold none yet.
  [[nodiscard]] std::optional<Refusal> take(std::string path);
  /// Does nothing if none is held.
  void release() noexcept;

 private:
  std::string path_;
  int descriptor_ = -1;
};

}  // namespace ferry::core
