// The threads of `for_each_on_threads`. Starting one takes as long as many of its jobs do, so each
// waits a while for more before it ends.

#include <algorithm>
#include <atomic>
#include <climits>
#include <condition_variable>
#include <list>
#include <thread>

#include "platform/forks.hpp"
#include "platform/limits/memory.hpp"
#include "platform/threads/threads.hpp"

namespace ferry::core {
namespace {

constexpr std::chrono::seconds longest_idle(30);

/// One call's jobs. All but `next` is guarded by the helpers' mutex.
struct Errand {
  const std::function<void(size_t)>& job;
  const size_t count;
  const int most_helpers;
  std::atomic<size_t> next = 0;
  int helpers = 0;
  bool is_awaited = false;
  std::exception_ptr failure = {};
  std::condition_variable is_left = {};

  std::exception_ptr work() {
    try {
      for (size_t number = next++; number < count; number = next++) job(number);
      return nullptr;
    } catch (...) {
      next = count;
      return std::current_exception();
    }
  }
};

class Helpers {
 public:
  /// A forked child has none of its parent's, and leaves their records alone.
  static Helpers& of_this_process() {
    static std::atomic<Helpers*> latest = nullptr;
    for (Helpers* known = latest;;) {
      if (known != nullptr && known->forks_ == fork_count()) return *known;
      auto fresh = std::make_unique<Helpers>();
      if (latest.compare_exchange_strong(known, fresh.get())) return *fresh.release();
    }
  }

  void run(Errand& errand) {
    std::unique_lock lock(mutex_);
    errands_.push_back(&errand);
    call_for_more(lock, 2);
    const std::exception_ptr failure = errand.work();
    lock.lock();
    errands_.remove(&errand);
    if (errand.helpers > 0) await(errand, lock);
    if (failure || errand.failure) std::rethrow_exception(failure ? failure : errand.failure);
  }

 private:
  Errand* wanting_help() const {
    const auto found = std::ranges::find_if(errands_, [&](const Errand* errand) {
      return std::max(errand->helpers, seats_taken_) < errand->most_helpers &&
             errand->next < errand->count;
    });
    return found != errands_.end() ? *found : nullptr;
  }

  /// The caller lends its seat while it waits, and the last helper to leave hands it one back.
  void await(Errand& errand, std::unique_lock<std::mutex>& lock) {
    errand.is_awaited = true;
    --seats_taken_;
    call_for_more(lock, 1);
    lock.lock();
    errand.is_left.wait(lock, [&] { return errand.helpers == 0; });
  }

  /// Each thread calls the next few, so that the first need not wait for them all, and short jobs
  /// are done before many have come. It unlocks.
  void call_for_more(std::unique_lock<std::mutex>& lock, int most) {
    const int wanted = wanting_help() != nullptr ? most : 0, woken = std::min(wanted, sleepers_);
    const bool starts = wanted > 0 && woken == 0 && can_afford_threads(threads_ + 1);
    sleepers_ -= woken;
    calls_ += woken;
    if (starts) ++threads_;
    lock.unlock();
    for (int i = 0; i < woken; ++i) is_called_.notify_one();
    try {
      if (starts) std::thread([this] { help(); }).detach();
    } catch (const std::exception&) {
      // Those that did start do all the jobs.
      const std::lock_guard again(mutex_);
      --threads_;
    }
  }

  void help() {
    std::unique_lock lock(mutex_);
    for (;; --calls_) {
      while (Errand* errand = wanting_help()) {
        ++seats_taken_;
        ++errand->helpers;
        std::exception_ptr failure;
        {
          const ForkGuard helping{ForkGuard::Helping()};
          call_for_more(lock, 3);
          failure = errand->work();
        }
        lock.lock();
        if (!errand->failure) errand->failure = std::move(failure);
        if (--errand->helpers == 0 && errand->is_awaited) {
          errand->is_left.notify_one();
        } else {
          --seats_taken_;
        }
      }
      ++sleepers_;
      if (!is_called_.wait_for(lock, longest_idle, [&] { return calls_ > 0; })) break;
    }
    --sleepers_;
    --threads_;
  }

  const int forks_ = fork_count();
  std::mutex mutex_;
  std::condition_variable is_called_;
  std::list<Errand*> errands_;
  /// The helpers at work on any errand, less the callers that wait.
  int seats_taken_ = 0;
  /// A sleeper that has been called counts among the calls instead, until it wakes.
  int threads_ = 0, sleepers_ = 0, calls_ = 0;
};

}  // namespace

void for_each_on_threads(size_t count, size_t threads, const std::function<void(size_t)>& job) {
  const ForkGuard guard;
  if (std::min(count, threads) <= 1) {
    for (size_t number = 0; number < count; ++number) job(number);
    return;
  }
  Errand errand{job, count, static_cast<int>(std::min<size_t>(threads, INT_MAX)) - 1};
  Helpers::of_this_process().run(errand);
}

}  // namespace ferry::core
