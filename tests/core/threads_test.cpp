#include "platform/threads/threads.hpp"

#include <gtest/gtest.h>

#include <condition_variable>
#include <mutex>
#include <thread>

namespace ferry::core {
namespace {

TEST(Threads, NestedJobsShareTheOuterOnesThreads) {
  constexpr int threads = 4;
  std::mutex mutex;
  int running = 0, most = 0, done = 0;
  for_each_on_threads(8, threads, [&](size_t) {
    for_each_on_threads(8, threads, [&](size_t) {
      std::unique_lock lock(mutex);
      most = std::max(most, ++running);
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      lock.lock();
      --running;
      ++done;
    });
  });
  EXPECT_EQ(done, 64);
  EXPECT_LE(most, threads);
}

TEST(Threads, TheLastJobGetsThoseThatHaveFinished) {
  constexpr int threads = 3;
  // Each in turn is the one with more to do, so that it falls to the caller and to helpers.
  for (size_t longest = 0; longest < threads; ++longest) {
    std::mutex mutex;
    std::condition_variable has_arrived;
    const auto meet = [&](int& arrivals) {
      std::unique_lock lock(mutex);
      ++arrivals;
      has_arrived.notify_all();
      EXPECT_TRUE(has_arrived.wait_for(lock, std::chrono::seconds(20),
                                       [&] { return arrivals == threads; }));
    };
    int outer = 0, inner = 0;
    for_each_on_threads(threads, threads, [&](size_t number) {
      meet(outer);
      if (number == longest) for_each_on_threads(threads, threads, [&](size_t) { meet(inner); });
    });
  }
}

}  // namespace
}  // namespace ferry::core
