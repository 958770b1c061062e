#include "base/parallel.hpp"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>

#include "platform/limits/cores.hpp"
#include "platform/threads/team.hpp"

namespace ferry::core {
namespace {

thread_local bool works_alone = false;
std::atomic<int> chosen_count = 0;

/// OpenMP's number, which knows nothing of quotas, unless the user or the program has set that.
int default_count() {
  const int count = omp_get_max_threads();
  const bool may_be_capped = count > cores_in_quota() && count == cores_known_to_openmp();
  return may_be_capped && std::getenv("OMP_NUM_THREADS") == nullptr ? cores_in_quota() : count;
}

}  // namespace

int thread_count() {
  if (works_alone || omp_in_parallel() != 0 || omp_get_max_active_levels() == 0) return 1;
  const int chosen = chosen_count;
  return std::min(chosen > 0 ? chosen : default_count(), omp_get_thread_limit());
}

void set_thread_count(int threads) { chosen_count = threads; }

void suggest_thread_count(int threads) {
  int none = 0;
  chosen_count.compare_exchange_strong(none, std::min(threads, cores_in_quota()));
}

void work_without_a_team() { works_alone = true; }

void detail::share_among_threads(int64_t tasks, RangeFunction function, const void* body) {
  const int team = thread_count();
  if (team == 1) return function(body, 0, tasks);
  std::exception_ptr failure;
  std::atomic<bool> has_failed = false;
  const auto region = [&] {
  // Always the whole team: libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel num_threads(team)
    {
      const int64_t threads = omp_get_num_threads();
      const int64_t first = tasks * omp_get_thread_num() / threads;
      const int64_t last = tasks * (omp_get_thread_num() + 1) / threads;
      try {
        if (first < last) function(body, first, last);
      } catch (...) {
        if (!has_failed.exchange(true)) failure = std::current_exception();
      }
    }
  };
  with_team(team, std::cref(region));
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ferry::core
