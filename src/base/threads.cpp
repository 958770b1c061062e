#include "base/threads.hpp"

#include <atomic>
#include <future>
#include <vector>

namespace ferry::core {

void for_each_on_threads(size_t count, size_t threads, const std::function<void(size_t)>& job) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t number = next++; number < count; number = next++) job(number);
  };
  std::vector<std::future<void>> others;
  for (size_t thread = 1; thread < std::min(threads, count); ++thread) {
    others.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& other : others) other.get();
}

}  // namespace ferry::core
