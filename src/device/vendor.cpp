#include "device/vendor.hpp"

#include <fmt/format.h>

#include <atomic>
#include <cstdlib>

#include "ferry/error.hpp"
#include "platform/forks.hpp"

namespace ferry::core {
namespace {

std::atomic<bool> exiting = false;

}  // namespace

void throw_failed_call(const char* function, const std::string& explanation) {
  const std::string message = fmt::format("{} failed: {}", function, explanation);
  // Each library has its own codes for this, but all are explained in the same words.
  if (explanation.find("out of memory") != std::string::npos) throw OutOfMemoryError(message);
  throw DeviceError(message);
}

DriverLifetime::DriverLifetime(const char* driver)
    : driver_(driver), forks_at_start_(fork_count()) {
  std::atexit([] { exiting = true; });
}

bool DriverLifetime::is_over() const { return exiting || fork_count() != forks_at_start_; }

void DriverLifetime::check() const {
  if (!is_over()) return;
  if (exiting) {
    throw DeviceError(fmt::format(
        "{} cannot be used while the process exits. Finish with the device before main returns.",
        driver_));
  }
  throw DeviceError(
      fmt::format("{} cannot be used after a fork: the parent process had already started it. "
                  "Fork before the first use of a GPU, or start the child with exec.",
                  driver_));
}

void Leftovers::add(Chore chore) {
  const std::lock_guard lock(mutex_);
  chores_.push_back(std::move(chore));
}

bool Leftovers::are_many() {
  const std::lock_guard lock(mutex_);
  return chores_.size() >= 32;
}

void Leftovers::clear_after(const std::function<void()>& wait_for_queue) {
  std::vector<Chore> due;
  {
    const std::lock_guard lock(mutex_);
    due.swap(chores_);
  }
  wait_for_queue();
  for (const Chore& chore : due) chore();
}

}  // namespace ferry::core
