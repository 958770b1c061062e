#include "platform/forks.hpp"

#include <pthread.h>

#include <atomic>
#include <thread>
#include <utility>

#include "ferry/error.hpp"
#include "platform/stopwatch.hpp"

namespace ferry::core {
namespace {

/// A guarded thread may itself be waiting for the one that forks, as for Python's lock.
constexpr double longest_wait_seconds = 2;

// Atomics and sleeps, since a signal handler may fork and a child has to reset all of it.
std::atomic<int> guarded_threads = 0, waiting_forks = 0;
thread_local int depth = 0;
thread_local bool is_forking = false, gave_up_waiting = false;
bool is_midway = false;
int forks = 0;

void nap() { std::this_thread::sleep_for(std::chrono::microseconds(100)); }

int own_share() { return depth > 0 ? 1 : 0; }

void before_fork() {
  if (std::exchange(is_forking, true)) return;
  ++waiting_forks;
  gave_up_waiting = false;
  for (const Stopwatch watch; guarded_threads > own_share() && !gave_up_waiting; nap()) {
    gave_up_waiting = watch.seconds() > longest_wait_seconds;
  }
}

void in_parent() {
  is_forking = false;
  --waiting_forks;
}

void in_child() {
  is_forking = false;
  waiting_forks = 0;
  guarded_threads = own_share();
  is_midway = is_midway || gave_up_waiting;
  ++forks;
}

[[maybe_unused]] const int watching_for_forks = pthread_atfork(before_fork, in_parent, in_child);

}  // namespace

void hold_off_forks() noexcept {
  if (depth++ > 0) return;
  // Counted first, so that either the fork sees this thread or this thread sees the fork.
  for (++guarded_threads; waiting_forks > 0; ++guarded_threads) {
    --guarded_threads;
    while (waiting_forks > 0) nap();
  }
}

void allow_forks() noexcept {
  if (--depth == 0) --guarded_threads;
}

ForkGuard::ForkGuard() {
  if (is_midway) {
    throw Error(
        "ferry cannot be used after this fork: another thread of the parent process was in the "
        "middle of a long call. Fork between calls, or start the child with exec.");
  }
  hold_off_forks();
}

ForkGuard::ForkGuard(Helping) {
  if (depth++ == 0) ++guarded_threads;
}

ForkGuard::~ForkGuard() { allow_forks(); }

bool is_holding_off_forks() { return depth > 0; }

bool is_keeping_a_fork_waiting() { return depth > 0 && waiting_forks > 0; }

bool was_forked_midway() { return is_midway; }

// The last handler to be registered is the first to be called.
void wait_before_other_fork_handlers() {
  static std::atomic<bool> is_done = false;
  if (!is_done.exchange(true)) pthread_atfork(before_fork, nullptr, nullptr);
}

int fork_count() { return forks; }

// The handlers are this library's own, since they stay registered for as long as it is loaded,
// which may be longer than its caller is.
std::mutex& mutex_held_across_forks() {
  static constinit std::mutex mutex;
  static std::atomic<bool> is_registered = false;
  const auto unlock = [] { mutex.unlock(); };
  if (!is_registered.exchange(true)) pthread_atfork([] { mutex.lock(); }, unlock, unlock);
  return mutex;
}

}  // namespace ferry::core
