#include "base/work_stealing.hpp"

#include <algorithm>
#include <utility>

#include "base/arithmetic.hpp"

namespace ferry::core {

SharedTasks::SharedTasks(int64_t tasks, int threads)
    : tasks_(tasks), grain_(tasks / UINT32_MAX + 1), shares_(threads > 1 ? threads : 0) {
  const int64_t units = ceil_div(tasks, grain_);
  for (int64_t i = 0; i < std::ssize(shares_); ++i) {
    shares_[i].left.store({static_cast<uint32_t>(units * i / threads),
                           static_cast<uint32_t>(units * (i + 1) / threads)},
                          std::memory_order_relaxed);
  }
}

bool SharedTasks::Claim::next() {
  const int64_t count = std::ssize(all_.shares_);
  if (count == 0) return std::exchange(last, all_.tasks_) < all_.tasks_;  // All at once.
  // Looking at every share of a large team would take longer than it saves.
  constexpr int64_t most_shares = 8;
  for (; passed_ < std::min(count, most_shares); ++passed_) {
    std::atomic<Range>& left = all_.shares_[(home_ + passed_) % count].left;
    for (Range range = left.load(std::memory_order_relaxed); range.first < range.last;) {
      // A half at a time keeps the claims few, and the last of them small.
      const uint32_t size = std::max<uint32_t>((range.last - range.first) / 2, 1);
      const uint32_t cut = passed_ == 0 ? range.first + size : range.last - size;
      const Range front = {range.first, cut}, back = {cut, range.last};
      if (!left.compare_exchange_weak(range, passed_ == 0 ? back : front,
                                      std::memory_order_relaxed))
        continue;
      const Range taken = passed_ == 0 ? front : back;
      first = taken.first * all_.grain_;
      last = std::min(taken.last * all_.grain_, all_.tasks_);
      return true;
    }
  }
  return false;
}

}  // namespace ferry::core
