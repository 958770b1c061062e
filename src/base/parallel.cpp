#include "base/parallel.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <exception>

namespace ferry::core {
namespace {

bool is_forked_child = false;
thread_local bool works_alone = false;
std::atomic<int> chosen_count = 0;

// Registered on load, because the host program may use OpenMP and fork before it first uses ferry.
[[maybe_unused]] const int watching_for_forks =
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

}  // namespace

int thread_count() {
  if (is_forked_child || works_alone || omp_in_parallel() != 0) return 1;
  const int chosen = chosen_count;
  return std::min(chosen > 0 ? chosen : omp_get_max_threads(), omp_get_thread_limit());
}

void set_thread_count(int threads) { chosen_count = threads; }

void suggest_thread_count(int threads) {
  int none = 0;
  chosen_count.compare_exchange_strong(none, threads);
}

void work_without_a_team() { works_alone = true; }

void detail::share_among_threads(int64_t tasks, RangeFunction function, const void* body) {
  if (thread_count() == 1) return function(body, 0, tasks);
  std::exception_ptr failure;
  // Always the whole team: libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel num_threads(thread_count())
  {
    const int64_t threads = omp_get_num_threads();
    const int64_t first = tasks * omp_get_thread_num() / threads;
    const int64_t last = tasks * (omp_get_thread_num() + 1) / threads;
    try {
      if (first < last) function(body, first, last);
    } catch (...) {
#pragma omp critical(ferry_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ferry::core
