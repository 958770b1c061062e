#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ferry::core {

/// A file that is written at its end, and keeps what it holds if the writer stops. It is made if
/// need be, and never reached through a symbolic link. Everything throws FileError.
class GrowingFile {
 public:
  explicit GrowingFile(std::string path);
  GrowingFile(const GrowingFile&) = delete;
  GrowingFile& operator=(const GrowingFile&) = delete;
  ~GrowingFile();

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }
  void append(std::string_view bytes);
  void clear();
  /// Gives it another name, once its contents have reached the disk.
  void finish_as(const std::string& path);

 private:
  void check(bool succeeded) const;

  std::string path_;
  int descriptor_;
  int64_t size_ = 0;
};

}  // namespace ferry::core
