#pragma once

// How much of the host's memory is left. Linux grants more than a container or the machine has,
// and kills the process when it is used, so waiting for an allocation to fail is not enough.

#include <cstdint>
#include <string>

#include "ferry/error.hpp"
#include "platform/limits/cgroups.hpp"

namespace ferry::core {

/// Of the machine's memory, its control groups' limits, `ulimit -v` and `ulimit -d`, the one that
/// leaves the least room now.
MemoryLimit tightest_memory_limit();

/// What the machine has, without swap and whatever the limits.
int64_t physical_memory();
/// What the machine can give now without swapping, whatever the limits. Vast if it does not say.
double available_memory();

/// May the process take that much more? If so, it is counted as taken. A little is always held
/// back for stacks, generated code and small objects, whose lack few libraries survive.
bool claim_memory(int64_t bytes);
/// What is left, by the latest claim's reckoning.
int64_t spare_memory();

/// Do `ulimit -v` and `ulimit -d` leave that much, at this moment?
bool has_address_space(int64_t bytes);

/// For threads that only add speed, and so must not take the last of the address space.
bool can_afford_threads(int count);

/// Names the limit. `bytes` is 0 if the size that was refused is not known.
OutOfMemoryError out_of_host_memory(int64_t bytes = 0);
/// For a thread that could not be started, with the system's `reason`.
OutOfMemoryError no_room_for_thread(const std::string& reason);

}  // namespace ferry::core
