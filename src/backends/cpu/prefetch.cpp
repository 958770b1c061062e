#include "backends/cpu/prefetch.hpp"

#include <algorithm>

#include "backends/cpu/scratch.hpp"

namespace ferry::core::cpu {

void add_stream(std::vector<Stream>& streams, int buffer, const Operand& operand,
                const Tiling& tiling) {
  constexpr int64_t cached_bytes = 256 << 10;
  const int size = size_of(operand.dtype);
  if (operand.is_iota || distinct_elements(operand.layout) * size < cached_bytes) return;

  const Access access(operand.layout, tiling);
  std::vector<int64_t> lines;
  for (const int64_t start : access.run_starts) {
    for (int64_t i = 0; i < access.run_length; ++i) {
      const int64_t line = (start + i * access.run_stride) * size & -cache_line;
      if (lines.empty() || lines.back() != line) lines.push_back(line);
    }
  }
  std::sort(lines.begin(), lines.end());
  lines.erase(std::unique(lines.begin(), lines.end()), lines.end());
  const bool is_scattered = std::ssize(lines) * cache_line > 2 * tiling.lanes * size;
  if (is_scattered || streams.size() == Prefetcher::most_streams) return;
  streams.push_back({buffer, size, access, std::move(lines)});
}

void Prefetcher::aim(std::span<const Stream> streams, std::span<const Buffer> buffers,
                     const Shape& grid, const Shape& index, int portions) {
  int axis = grid.rank() - 1;
  while (axis >= 0 && index[axis] + 1 == grid[axis]) --axis;
  count_ = 0;
  for (const Stream& stream : streams) {
    if (axis < 0 || stream.access.level <= axis) continue;
    int64_t position = stream.access.offset + stream.access.tile_strides[axis];
    for (int outer = 0; outer <= axis; ++outer)
      position += index[outer] * stream.access.tile_strides[outer];
    const Buffer tile = buffers[stream.buffer] + position * stream.element_size;
    const int lines = static_cast<int>(stream.lines.size());
    pending_[count_++] = {static_cast<const std::byte*>(tile.address()), stream.lines.data(),
                          stream.lines.data() + lines, lines / portions + 1};
  }
}

}  // namespace ferry::core::cpu
