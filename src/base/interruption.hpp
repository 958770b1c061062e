#pragma once

// How a language's runtime stops a long call, since it can only note a signal while ferry runs.

#include "ferry/error.hpp"

namespace ferry::core {

/// No fault of the work that it ends, which may be tried again.
struct Interruption : Error {
  Interruption() : Error("The call was interrupted.") {}
};

/// It gives anything but 0 to stop the call.
using InterruptCheck = int (*)(void* context);

/// For the calling thread alone. Null undoes it.
void set_interrupt_check(InterruptCheck check, void* context);

/// Throws Interruption if the thread's check says to stop. For the steps of a long loop, at a place
/// where nothing is half done, and no mutex is held but by a `Lock`.
void stop_if_interrupted();

/// Throws if this thread is in a check that was asked under a `Lock`, for which it could wait.
void refuse_call_from_locked_check();

}  // namespace ferry::core
