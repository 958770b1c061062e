#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <thread>

#include "data/batch_job.hpp"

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
  ~Prefetcher() { stop(); }
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  /// Waits for the next batch. If it failed, throws what its first failing part did.
  Batch take();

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
  void stop();

  Work work_;
  int64_t next_;
  std::mutex mutex_;
  std::condition_variable has_work_, has_batch_;
  std::deque<Slot> slots_;
  bool is_stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace ferry
