#pragma once

// A forked child has only the thread that forked, so a lock that another held would stay locked,
// and what it was writing half written. So fork() waits until no other thread is in such a place.

#include <mutex>

namespace ferry::core {

/// A fork on another thread waits while this lives, for two seconds at most. In a child that was
/// forked regardless, making one throws an Error that says so. Guards may be nested.
class ForkGuard {
 public:
  /// For a thread that the holder of a guard is waiting for, and that must not wait for the fork.
  struct Helping {};

  ForkGuard();
  explicit ForkGuard(Helping);
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

/// Holds a mutex that a forked child may need too.
class Lock {
 public:
  explicit Lock(std::mutex& mutex) : lock_(mutex) {}

 private:
  ForkGuard guard_;
  std::lock_guard<std::mutex> lock_;
};

/// A guard's two ends, which never throw.
void hold_off_forks() noexcept;
void allow_forks() noexcept;

/// Does this thread have a guard? And is a fork on another waiting for it?
bool is_holding_off_forks();
bool is_keeping_a_fork_waiting();

/// Would a guard throw? Destructors ask first, and then leave their work undone.
bool was_forked_midway();

/// For once OpenMP has started. LLVM's runtime takes its locks in a fork handler, and a guarded
/// thread could not finish after that.
void wait_before_other_fork_handlers();

/// One more in each child than in its parent.
int fork_count();

/// The process's one mutex that fork() itself takes, and releases in both parent and child. For
/// short sections that must work even in a child where a ForkGuard would throw.
std::mutex& mutex_held_across_forks();

}  // namespace ferry::core
