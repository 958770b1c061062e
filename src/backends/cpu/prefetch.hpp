#pragma once

// A tile's first loop would wait for memory, and the others leave the memory idle. So the next
// tile of each large operand is fetched a little at a time, between the loops of this one.

#include <array>
#include <span>
#include <vector>

#include "backends/cpu/tiling.hpp"
#include "device/backend.hpp"
#include "ir/primitive.hpp"

namespace ferry::core::cpu {

struct Stream {
  int buffer;
  int element_size;
  Access access;
  std::vector<int64_t> lines;  ///< A tile's cache lines, in bytes from its first element.
};

/// Adds the operand if it is too large to be in the cache already, and not too scattered.
void add_stream(std::vector<Stream>& streams, int buffer, const Operand& operand,
                const Tiling& tiling);

class Prefetcher {
 public:
  static constexpr int most_streams = 8;

  /// Will fetch the tile after `index` in `portions` calls of `fetch_portion`.
  void aim(std::span<const Stream> streams, std::span<const Buffer> buffers, const Shape& grid,
           const Shape& index, int portions);

  void fetch_portion() {
    for (int i = 0; i < count_; ++i) {
      Pending& stream = pending_[i];
      const int64_t* last = stream.next + std::min(stream.portion, stream.end - stream.next);
#pragma GCC unroll 4
      for (const int64_t* line = stream.next; line != last; ++line) {
        __builtin_prefetch(stream.tile + *line);
      }
      stream.next = last;
    }
  }

 private:
  struct Pending {
    const std::byte* tile;
    const int64_t *next, *end;
    int64_t portion;
  };

  std::array<Pending, most_streams> pending_;
  int count_ = 0;
};

}  // namespace ferry::core::cpu
