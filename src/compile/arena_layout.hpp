#pragma once

#include <cstdint>
#include <map>

namespace ferry::core {

/// Lays buffers out in one block of memory, reusing the places of those that are finished with.
class ArenaLayout {
 public:
  static constexpr int64_t alignment = 256;

  /// Returns the buffer's offset in bytes.
  int64_t take(int64_t bytes);
  void give_back(int64_t offset, int64_t bytes);

  int64_t total_bytes() const { return total_; }

 private:
  std::map<int64_t, int64_t> gaps_;  ///< Offset to size. No two touch.
  int64_t total_ = 0;
};

}  // namespace ferry::core
