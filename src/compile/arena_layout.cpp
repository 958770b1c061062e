#include "compile/arena_layout.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/arithmetic.hpp"
#include "device/making_room.hpp"

namespace ferry::core {
namespace {

using Blocks = std::vector<ArenaLayout::Block>;

/// The free places in a block of memory that grows at its end.
class Gaps {
 public:
  int64_t take(int64_t bytes) {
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
    int64_t offset = end_;
    if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == end_) {
      offset = gaps_.rbegin()->first;
      gaps_.erase(offset);
    }
    end_ = offset + bytes;
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    if (const auto next = gaps_.extract(offset + bytes)) bytes += next.mapped();
    const auto gap = gaps_.emplace(offset, bytes).first;
    if (gap == gaps_.begin()) return;
    const auto previous = std::prev(gap);
    if (previous->first + previous->second == offset) {
      previous->second += bytes;
      gaps_.erase(gap);
    }
  }

 private:
  std::map<int64_t, int64_t> gaps_;  ///< Offset to size. No two touch.
  int64_t end_ = 0;
};

/// Each takes the tightest gap that there is at its first step.
std::vector<int64_t> step_by_step(const Blocks& blocks) {
  Gaps gaps;
  std::vector<int64_t> offsets(blocks.size());
  std::multimap<size_t, size_t> by_last_step;
  for (size_t number = 0; number < blocks.size(); ++number) {
    while (!by_last_step.empty() && by_last_step.begin()->first < blocks[number].first) {
      const size_t done = by_last_step.extract(by_last_step.begin()).mapped();
      gaps.give_back(offsets[done], blocks[done].bytes);
    }
    if (blocks[number].bytes == 0) continue;
    offsets[number] = gaps.take(blocks[number].bytes);
    by_last_step.emplace(blocks[number].last, number);
  }
  return offsets;
}

/// Each takes the lowest place that is free for all its steps, the weightiest first. The time is
/// quadratic.
std::vector<int64_t> by_weight(const Blocks& blocks, const std::vector<double>& weights,
                               int64_t piece_bytes) {
  std::vector<size_t> order(blocks.size()), by_offset;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t one) { return weights[one]; });
  std::vector<int64_t> offsets(blocks.size());
  for (const size_t number : order) {
    const auto& [bytes, first, last] = blocks[number];
    if (bytes == 0) break;
    int64_t& offset = offsets[number];
    for (const size_t other : by_offset) {
      if (offsets[other] >= offset + bytes) break;
      if (blocks[other].first <= last && first <= blocks[other].last)
        offset = std::max(offset, offsets[other] + blocks[other].bytes);
      if (offset % piece_bytes + bytes > piece_bytes) offset = round_up(offset, piece_bytes);
    }
    by_offset.insert(
        std::ranges::upper_bound(by_offset, offset, {}, [&](size_t one) { return offsets[one]; }),
        number);
  }
  return offsets;
}

int64_t end_of(const Blocks& blocks, const std::vector<int64_t>& offsets) {
  int64_t end = 0;
  for (size_t number = 0; number < blocks.size(); ++number)
    end = std::max(end, offsets[number] + blocks[number].bytes);
  return end;
}

/// The most bytes that are in use at one step, which no layout can go below.
int64_t peak_of(const Blocks& blocks) {
  std::vector<int64_t> changes;
  for (const auto& [bytes, first, last] : blocks) {
    changes.resize(std::max(changes.size(), last + 2));
    changes[first] += bytes;
    changes[last + 1] -= bytes;
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return changes.empty() ? 0 : std::ranges::max(changes);
}

}  // namespace

ArenaLayout::ArenaLayout(std::vector<Block> blocks, bool tight, int64_t piece_bytes) {
  constexpr size_t most_to_sort = 4096;
  constexpr int most_rounds = 8;
  constexpr int64_t most_waste_in_haste = 16 << 20;
  for (Block& block : blocks) block.bytes = round_up(block.bytes, alignment);
  offsets_ = step_by_step(blocks);
  total_ = end_of(blocks, offsets_);
  const int64_t peak = peak_of(blocks), enough = peak + (tight ? peak / 1000 : most_waste_in_haste);
  if (total_ > piece_bytes) {
    const int64_t largest = std::ranges::max(blocks, {}, &Block::bytes).bytes;
    if (largest > piece_bytes) throw too_large_to_allocate(largest, piece_bytes);
    total_ = INT64_MAX;
  } else if (total_ <= enough || blocks.size() > most_to_sort) {
    return;
  }
  std::vector<double> weights;
  weights.reserve(blocks.size());
  for (const auto& [bytes, first, last] : blocks)
    weights.push_back(static_cast<double>(bytes) * std::sqrt(last - first + 1));
  // Those that stick out in one round choose sooner in the next.
  for (int round = 0; round < most_rounds && total_ > enough; ++round) {
    const std::vector<int64_t> offsets = by_weight(blocks, weights, piece_bytes);
    for (size_t number = 0; number < blocks.size(); ++number) {
      if (offsets[number] + blocks[number].bytes > peak) weights[number] *= 2;
    }
    if (end_of(blocks, offsets) < total_) total_ = end_of(blocks, offsets_ = offsets);
  }
}

}  // namespace ferry::core
