#include "platform/threads/team.hpp"

#include <omp.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/stat.h>

#include <memory>
#include <thread>
#include <utility>

#include "platform/forks.hpp"
#include "platform/limits/memory.hpp"
#include "platform/threads/crowding.hpp"
#include "platform/threads/threads.hpp"

namespace ferry::core {
namespace {

/// A thread that leads a team for another. libgomp keeps a team for each thread that has led one,
/// and in a forked child it would wait for ever for the members, which were not copied.
class Deputy {
 public:
  /// Never destroyed, so that static destructors may still compute.
  Deputy() {
    sem_init(&asked_, 0, 0);
    sem_init(&done_, 0, 0);
    try {
      std::thread([this] { serve(); }).detach();
    } catch (const std::system_error& error) {
      throw no_room_for_thread(error.what());
    }
  }

  void run(const std::function<void()>& work) {
    work_ = &work;
    sem_post(&asked_);
    while (sem_wait(&done_) != 0) continue;
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  void serve() {
    for (;; sem_post(&done_)) {
      while (sem_wait(&asked_) != 0) continue;
      try {
        const ForkGuard guard{ForkGuard::Helping()};
        (*work_)();
      } catch (...) {
        failure_ = std::current_exception();
      }
    }
  }

  sem_t asked_, done_;
  const std::function<void()>* work_ = nullptr;
  std::exception_ptr failure_;
};

struct Leader {
  int last_size = 1;
  bool forks_alone = false, may_have_lost_team = false;
  Deputy* deputy = nullptr;
};
thread_local Leader leader;

/// The folder has two links, and one for each thread.
bool is_only_thread() {
  struct stat threads {};
  return ::stat("/proc/self/task", &threads) == 0 && threads.st_nlink == 3;
}

// Registered on load, because the host program may use OpenMP and fork before it first uses ferry.
[[maybe_unused]] const int watching_for_forks = pthread_atfork(
    [] { leader.forks_alone = is_only_thread(); }, nullptr,
    [] { leader = {.may_have_lost_team = leader.may_have_lost_team || !leader.forks_alone}; });

/// oneDNN divides its work for the team that it expects, so OpenMP may not choose a smaller one.
class ExactSize {
 public:
  explicit ExactSize(int threads) {
    omp_set_num_threads(threads);
    omp_set_dynamic(0);
  }
  ExactSize(const ExactSize&) = delete;
  ExactSize& operator=(const ExactSize&) = delete;
  ~ExactSize() {
    omp_set_num_threads(threads_before_);
    omp_set_dynamic(dynamic_before_);
  }

 private:
  int threads_before_ = omp_get_max_threads(), dynamic_before_ = omp_get_dynamic();
};

/// OpenMP ends the process if it cannot start a thread, so that is tried first.
void start_team(int threads) {
  if (const auto reason = why_threads_cannot_start(threads - leader.last_size)) {
    throw no_room_for_thread(*reason);
  }
  gather_team(threads);
  leader.last_size = threads;
  wait_before_other_fork_handlers();
}

}  // namespace

void with_team(int threads, const std::function<void()>& work) {
  const ForkGuard guard;
  if (threads > 1 && leader.may_have_lost_team) {
    if (leader.deputy == nullptr) leader.deputy = new Deputy;
    return leader.deputy->run([&] { with_team(threads, work); });
  }
  const ExactSize size(threads);
  if (threads > 1) {
    if (threads != leader.last_size) start_team(threads);
    adapt_to_crowding(threads);
  }
  work();
}

}  // namespace ferry::core
