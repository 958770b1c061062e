#pragma once

#include <cstdint>

namespace ferry {

/// Counts this thread's operations, eager or traced, whose bits may differ between two processes
/// with the same inputs and hardware: all but views and elementwise arithmetic. A sum's order
/// follows from the kernel that was chosen, and a random number from all that was drawn before.
inline thread_local int64_t varying_operations = 0;

}  // namespace ferry
