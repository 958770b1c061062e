#pragma once

#include <cstddef>
#include <functional>

namespace ferry::core {

/// Calls `job` with each number below `count`, on up to `threads` threads, this one among them.
/// For jobs that take milliseconds. An exception is passed on once all the threads have ended.
void for_each_on_threads(size_t count, size_t threads, const std::function<void(size_t)>& job);

/// From now on, what this thread computes is not shared among a team of its own. For threads that
/// are already one of many.
void work_without_a_team();

}  // namespace ferry::core
