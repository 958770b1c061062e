#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace ferry::core {

/// Lays buffers out in one block of memory, where those that are not in use together may overlap.
class ArenaLayout {
 public:
  static constexpr int64_t alignment = 256;

  /// In use from its first step to its last.
  struct Block {
    int64_t bytes;
    size_t first, last;
  };

  /// The blocks come in the order of their first steps. A `tight` layout takes longer to find.
  /// No block crosses a multiple of `piece_bytes`. One larger than that is an OutOfMemoryError.
  ArenaLayout(std::vector<Block> blocks, bool tight, int64_t piece_bytes = INT64_MAX);

  int64_t offset(size_t block) const { return offsets_[block]; }
  int64_t total_bytes() const { return total_; }

 private:
  std::vector<int64_t> offsets_;
  int64_t total_ = 0;
};

}  // namespace ferry::core
