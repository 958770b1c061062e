#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>

namespace ferry::core {

/// Calls `job` with each number below `count`, on up to `threads` threads, this one among them.
/// Threads that are at work on other calls count too, so a job may call this in turn without
/// multiplying them. For jobs that take milliseconds. After an exception no more are begun, and it
/// is passed on once those under way have ended.
void for_each_on_threads(size_t count, size_t threads, const std::function<void(size_t)>& job);

/// Tries whether that many more threads, with stacks as large as OpenMP's, can exist at once.
std::optional<std::string> why_threads_cannot_start(int count);
/// Has OpenMP start a team for this thread, which it keeps for later regions.
void gather_team(int threads);

/// How long this thread has had a processor.
double thread_seconds();

}  // namespace ferry::core
