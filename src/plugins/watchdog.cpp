#include "plugins/watchdog.hpp"

#include <fmt/format.h>

#include <cstdlib>

#include "platform/environment.hpp"

namespace ferry::core {

Watchdog::Watchdog(Check check)
    : thread_([this, check = std::move(check)] {
        constexpr std::chrono::duration<double> period(0.1);
        std::unique_lock lock(mutex_);
        for (auto age = period; !stopping_.wait_for(lock, period, [this] { return has_stopped_; });
             age += period) {
          check(age.count());
        }
      }) {}

Watchdog::~Watchdog() {
  {
    const std::lock_guard lock(mutex_);
    has_stopped_ = true;
  }
  stopping_.notify_one();
  thread_.join();
}

StallLimit::StallLimit()
    : seconds(std::strtod(environment("FERRY_STALL_TIMEOUT").c_str(), nullptr)) {
  if (!(seconds > 0)) seconds = 600;
}

std::string StallLimit::complaint(const std::string& what) const {
  return fmt::format("{} for {} s (FERRY_STALL_TIMEOUT sets this limit)", what, seconds);
}

}  // namespace ferry::core
