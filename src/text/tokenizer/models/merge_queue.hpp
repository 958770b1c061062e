#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <queue>
#include <vector>

namespace ferry::text {

/// The merges that wait in a word: the lowest rank first, and of those the leftmost.
///
/// A heap of millions misses the cache at every step. So a long word has a bucket for each rank,
/// which is sorted when its turn comes, and the heap takes only ranks whose turn has come already.
class MergeQueue {
 public:
  struct Entry {
    uint32_t rank, position;
  };

  MergeQueue(size_t symbols, size_t ranks) : buckets_(symbols > ranks / 16 + 64 ? ranks : 0) {}

  void push(Entry entry) {
    if (entry.rank >= next_bucket_ && entry.rank < buckets_.size()) {
      buckets_[entry.rank].push_back(entry.position);
    } else {
      heap_.push(packed(entry.rank, entry.position));
    }
  }

  std::optional<Entry> pop() {
    while (batch_.empty() && heap_.empty()) {
      if (next_bucket_ == buckets_.size()) return {};
      batch_ = std::move(buckets_[next_bucket_++]);
      std::ranges::sort(batch_, std::greater());
    }
    uint64_t first = batch_.empty() ? UINT64_MAX : packed(next_bucket_ - 1, batch_.back());
    if (!heap_.empty() && heap_.top() < first) {
      first = heap_.top();
      heap_.pop();
    } else {
      batch_.pop_back();
    }
    return Entry{static_cast<uint32_t>(first >> 32), static_cast<uint32_t>(first)};
  }

 private:
  static uint64_t packed(uint64_t rank, uint32_t position) { return rank << 32 | position; }

  std::vector<std::vector<uint32_t>> buckets_;
  size_t next_bucket_ = 0;
  std::vector<uint32_t> batch_;  ///< What is left of the latest bucket, from right to left.
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> heap_;
};

}  // namespace ferry::text
