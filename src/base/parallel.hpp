#pragma once

// The host's threads, which are OpenMP's so that ferry and oneDNN share one team.

#include <cstdint>

namespace ferry::core {

/// How many threads work started on this thread may use. It is one inside a parallel region.
int thread_count();
/// For the whole process, leaving OpenMP's own setting to the program. 0 goes back to that.
void set_thread_count(int threads);
/// The same, within the CPU quota, unless a count is set already.
void suggest_thread_count(int threads);
/// From now on, what this thread computes is not shared among a team of its own. For threads that
/// are already one of many.
void work_without_a_team();

namespace detail {
using RangeFunction = void (*)(const void* body, int64_t first, int64_t last);
void share_among_threads(int64_t tasks, RangeFunction function, const void* body);
}  // namespace detail

/// Calls `body(first, last)` on ranges that together cover the tasks once, at most one on each
/// thread. `cycles` is a rough cost of them all: small jobs stay on this thread.
template <class Body>
void parallel_for(int64_t tasks, double cycles, const Body& body) {
  constexpr double cycles_worth_sharing = 20000;
  if (tasks < 2 || cycles < cycles_worth_sharing) return body(int64_t{0}, tasks);
  const auto call = [](const void* erased, int64_t first, int64_t last) {
    (*static_cast<const Body*>(erased))(first, last);
  };
  detail::share_among_threads(tasks, call, &body);
}

}  // namespace ferry::core
