#pragma once

// MPI and NCCL wait without limit, so their waits are watched from another thread.

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace ferry::core {

/// Calls a function ten times a second, on a thread of its own, for as long as it lives.
class Watchdog {
 public:
  /// It is told the watchdog's age. That counts calls and not the clock's time, so that a job that
  /// was suspended as a whole carries on.
  using Check = std::function<void(double seconds)>;

  explicit Watchdog(Check check);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

 private:
  std::mutex mutex_;
  std::condition_variable stopping_;
  bool has_stopped_ = false;
  std::thread thread_;
};

/// How long the ranks may take to connect, or to finish an exchange that all of them have started.
struct StallLimit {
  StallLimit();
  /// "WHAT for 600 s", and how to allow more.
  std::string complaint(const std::string& what) const;

  double seconds;
};

}  // namespace ferry::core
