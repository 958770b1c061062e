#pragma once

// How a language's runtime stops a long call, since it can only note a signal while ferry runs.

namespace ferry::core {

/// It gives anything but 0 to stop the call.
using InterruptCheck = int (*)(void* context);

/// For the calling thread alone. Null undoes it.
void set_interrupt_check(InterruptCheck check, void* context);

/// Throws Error if the thread's check says to stop. For the steps of a long loop, at a place where
/// no mutex is held and nothing is half done.
void stop_if_interrupted();

}  // namespace ferry::core
