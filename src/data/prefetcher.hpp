#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <thread>

#include "data/batch_job.hpp"
#include "platform/forks.hpp"

namespace ferry {

/// Threads that make a run of batches in order, a few ahead of whoever takes them. They share the
/// parts of one batch before they begin the next, so memory does not grow with their number.
class Prefetcher {
 public:
  struct Work {
    int64_t first, end;
    std::function<std::unique_ptr<BatchJob>(int64_t batch)> begin;
    std::function<Batch(const Batch&)> deliver;  ///< Moves a finished batch to its device.
  };

  Prefetcher(Work work, int threads);
  /// Waits only for the parts that have begun.
  ~Prefetcher();
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  /// The number of the batch that `take` gives next.
  int64_t position() const { return next_ - std::ssize(slots_); }
  /// Waits for the next batch. If it failed, throws what its first failing part did. Any other
  /// failure leaves the batch to be taken again.
  Batch take();
  /// Not in a forked child, where it can be neither used nor destroyed.
  bool has_its_threads() const { return forks_ == core::fork_count(); }

 private:
  struct Slot {
    std::unique_ptr<BatchJob> job;
    int64_t parts = 0, begun = 0, ended = 0;
    int64_t failed_part = INT64_MAX;
    std::exception_ptr failure = {};
    bool is_ready = false;
    Batch batch = {};
  };
  using Lock = std::unique_lock<std::mutex>;

  void queue_next();
  Slot* with_parts_left();
  void serve();
  void make_part(Slot& slot, Lock& lock);

  const int forks_ = core::fork_count();
  Work work_;
  int64_t next_;
  std::mutex mutex_;
  std::condition_variable has_work_, has_batch_;
  std::deque<Slot> slots_;
  bool is_stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace ferry
