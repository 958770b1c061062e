#pragma once

// What the modules that call a vendor's library have in common.

#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "platform/shared_library.hpp"

namespace ferry::core {

/// Says what one of a library's status codes means.
using ExplainStatus = std::string (*)(int status);

[[noreturn]] void throw_failed_call(const char* function, const std::string& explanation);

/// A vendor's function that returns a status, zero for success.
template <ExplainStatus explain, class... Arguments>
class VendorCall {
 public:
  using Signature = int(Arguments...);

  VendorCall(const SharedLibrary& library, const char* name)
      : VendorCall(library.symbol<Signature>(name), name) {}
  VendorCall(Signature* function, const char* name) : function_(function), name_(name) {}

  /// Throws DeviceError, naming the function and the status, if it fails.
  void operator()(Arguments... arguments) const { check(attempt(arguments...)); }
  int attempt(Arguments... arguments) const { return function_(arguments...); }
  void check(int status) const {
    if (status != 0) throw_failed_call(name_, explain(status));
  }

 private:
  Signature* function_;
  const char* name_;
};

/// Knows whether a driver may still be called: not in a forked child, and not once exit has begun.
/// Make it after the driver has started, so that it hears of exit before the driver does.
class DriverLifetime {
 public:
  explicit DriverLifetime(const char* driver);

  bool is_over() const;
  /// Throws DeviceError, with the cause, if it is over.
  void check() const;

 private:
  const char* driver_;
  int forks_at_start_;
};

/// Clean-up that destructors leave for later. A destructor may run while a thread or the process
/// ends, when the driver may be gone, or while queued work still uses the object.
class Leftovers {
 public:
  using Chore = std::function<void()>;

  void add(Chore chore);
  /// Are there enough to be worth waiting for the device?
  bool are_many();
  /// Calls `wait_for_queue`, then does the chores that were there before it.
  void clear_after(const std::function<void()>& wait_for_queue);

 private:
  std::mutex mutex_;
  std::vector<Chore> chores_;
};

}  // namespace ferry::core
