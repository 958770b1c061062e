#pragma once

#include <functional>

namespace ferry::core {

/// Calls `work`, in whose OpenMP regions there are exactly that many threads, whatever the program
/// has told OpenMP. Throws OutOfMemoryError if they cannot be started. In a forked child, `work`
/// may run on another thread while this one waits.
void with_team(int threads, const std::function<void()>& work);

}  // namespace ferry::core
