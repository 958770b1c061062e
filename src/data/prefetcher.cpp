#include "data/prefetcher.hpp"

#include <algorithm>

#include "base/parallel.hpp"
#include "platform/limits/memory.hpp"

namespace ferry {
namespace {

/// What `action` throws while the lock is let go, if anything.
template <class Action>
std::exception_ptr attempt_unlocked(std::unique_lock<std::mutex>& lock, const Action& action) {
  std::exception_ptr failure;
  lock.unlock();
  try {
    action();
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  return failure;
}

}  // namespace

Prefetcher::Prefetcher(Work work, int threads) : work_(std::move(work)), next_(work_.first) {
  // One batch waits, one is being moved and one is being made; more if threads would lack parts.
  constexpr size_t fewest_ahead = 3;
  int64_t parts = 0;
  while (next_ < work_.end && (slots_.size() < fewest_ahead || parts < 2 * int64_t{threads})) {
    queue_next();
    parts += slots_.back().parts;
  }
  try {
    for (int count = 0; count < std::min<int64_t>(threads, parts); ++count) {
      if (count > 0 && !core::can_afford_threads(count)) break;
      threads_.emplace_back([this] { serve(); });
    }
  } catch (const std::exception& error) {
    // Any number of threads makes the same batches.
    if (threads_.empty()) throw core::no_room_for_thread(error.what());
  }
}

Batch Prefetcher::take() {
  Lock lock(mutex_);
  has_batch_.wait(lock, [this] { return slots_.front().is_ready; });
  // First, so that the batch is still there if this throws.
  if (next_ < work_.end) queue_next();
  const Slot slot = std::move(slots_.front());
  slots_.pop_front();
  if (!slots_.empty()) slots_.back().parts > 1 ? has_work_.notify_all() : has_work_.notify_one();
  if (slot.failure) std::rethrow_exception(slot.failure);
  return slot.batch;
}

void Prefetcher::queue_next() {
  std::unique_ptr<BatchJob> job = work_.begin(next_);
  const int64_t parts = job->parts();
  slots_.push_back({.job = std::move(job), .parts = parts});
  ++next_;
}

Prefetcher::Slot* Prefetcher::with_parts_left() {
  const auto found = std::ranges::find_if(slots_, [](const Slot& s) { return s.begun < s.parts; });
  return found == slots_.end() ? nullptr : &*found;
}

void Prefetcher::serve() {
  core::work_without_a_team();
  Lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, [this] { return is_stopping_ || with_parts_left() != nullptr; });
    if (is_stopping_) return;
    make_part(*with_parts_left(), lock);
  }
}

void Prefetcher::make_part(Slot& slot, Lock& lock) {
  const int64_t part = slot.begun++;
  const std::exception_ptr failure = attempt_unlocked(lock, [&] { slot.job->make_part(part); });
  if (failure && part < slot.failed_part) {
    slot.failure = failure;
    slot.failed_part = part;
  }
  if (++slot.ended < slot.parts || is_stopping_) return;

  if (!slot.failure) {
    slot.failure = attempt_unlocked(lock, [&] {
      slot.batch = work_.deliver(slot.job->finish());
      slot.job.reset();
    });
  }
  slot.is_ready = true;
  has_batch_.notify_one();
}

Prefetcher::~Prefetcher() {
  {
    const Lock lock(mutex_);
    is_stopping_ = true;
  }
  has_work_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

}  // namespace ferry
