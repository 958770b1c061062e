#include "compile/arena_layout.hpp"

#include "base/arithmetic.hpp"

namespace ferry::core {

int64_t ArenaLayout::take(int64_t bytes) {
  bytes = round_up(bytes, alignment);
  if (bytes == 0) return 0;
  auto best = gaps_.end();
  for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
    if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
  }
  if (best != gaps_.end()) {
    const auto [offset, size] = *best;
    gaps_.erase(best);
    if (size > bytes) gaps_[offset + bytes] = size - bytes;
    return offset;
  }
  int64_t offset = total_;
  if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == total_) {
    offset = gaps_.rbegin()->first;
    gaps_.erase(offset);
  }
  total_ = offset + bytes;
  return offset;
}

void ArenaLayout::give_back(int64_t offset, int64_t bytes) {
  bytes = round_up(bytes, alignment);
  if (bytes == 0) return;
  if (const auto next = gaps_.extract(offset + bytes)) bytes += next.mapped();
  const auto gap = gaps_.emplace(offset, bytes).first;
  if (gap == gaps_.begin()) return;
  const auto previous = std::prev(gap);
  if (previous->first + previous->second == offset) {
    previous->second += bytes;
    gaps_.erase(gap);
  }
}

}  // namespace ferry::core
