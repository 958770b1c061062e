#pragma once

// Calls of the library: without the GIL, yet answering Ctrl-C, and with its errors and warnings
// turned into Python's.

#include <chrono>

#include "ferry/ferry.h"
#include "objects.hpp"

namespace ferry::python {

/// Other threads run Python while this lives.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

  /// For the library's callbacks on this thread. Once an action has raised, no other is run.
  template <class Action>
  void with_gil(const Action& action) {
    if (has_raised_) return;
    take_gil();
    const auto body = [&] { return action(), none(); };
    has_raised_ = Object(guarded(body)) == nullptr;
    release_gil();
  }

  bool has_raised() const { return has_raised_; }

 private:
  /// Python only notes a signal, and runs its handler when it is asked to.
  static int run_signal_handlers(void* context);

  void take_gil();
  void release_gil();

  Unlocked* outer_;  ///< A signal's handler may call ferry too.
  PyThreadState* state_ = nullptr;
  std::chrono::steady_clock::time_point last_look_ = std::chrono::steady_clock::now();
  bool has_raised_ = false;
};

/// Raises the package's exception that stands for the status.
[[noreturn]] void fail(ferry_status status, const char* message);
/// For the result of one of the library's functions.
void check(ferry_status status);

/// `function` takes the `Unlocked`, and gives a status.
template <class Function>
void call(const Function& function) {
  ferry_status status = FERRY_OK;
  {
    Unlocked unlocked;
    status = function(unlocked);
    if (unlocked.has_raised()) throw Raised();
  }
  check(status);
}

/// Gives Python the warnings that the library has had since it last did, and then the result,
/// which is null if it has raised or if a warning is an error.
PyObject* after_warnings(PyObject* result);

/// Once, when the module is loaded.
void prepare_for_calls();
/// In a forked child, which has none of its parent's other threads.
void forget_other_threads();

}  // namespace ferry::python
