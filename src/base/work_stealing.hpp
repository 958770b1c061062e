#pragma once

// Cores are seldom equally fast: some are of another kind, and some share with another program.

#include <atomic>
#include <vector>

#include "base/parallel.hpp"

namespace ferry::core {

/// Each thread has a share of some numbered tasks, as in `parallel_for`. One that has done its own
/// takes over the end of another's.
class SharedTasks {
 public:
  /// One thread's way to them.
  class Claim {
   public:
    Claim(SharedTasks& all, int64_t home) : all_(all), home_(home) {}

    /// Takes the tasks from `first` up to `last`. False if none is left.
    bool next();

    int64_t first = 0, last = 0;

   private:
    SharedTasks& all_;
    int64_t home_, passed_ = 0;
  };

  SharedTasks(int64_t tasks, int threads);

 private:
  /// In units of `grain_` tasks, so that both ends change as one word.
  struct Range {
    uint32_t first, last;
  };
  struct alignas(64) Share {
    std::atomic<Range> left;
  };

  int64_t tasks_, grain_;
  std::vector<Share> shares_;
};

/// Calls `body(claim)` on each thread of the team, or for a small job on this one alone.
template <class Body>
void parallel_claims(int64_t tasks, double cycles, const Body& body) {
  const int threads = tasks < 2 || cycles < cycles_worth_sharing ? 1 : thread_count();
  SharedTasks all(tasks, threads);
  parallel_for(threads, cycles, [&](int64_t first, int64_t last) {
    for (int64_t home = first; home < last; ++home) {
      SharedTasks::Claim claim(all, home);
      body(claim);
    }
  });
}

}  // namespace ferry::core
