#pragma once

#include <bitset>

#include "platform/process/processes.hpp"

namespace ferry::core {

/// A bit for each core, by the system's numbers.
using CoreSet = std::bitset<1024>;

/// Those that the process may run on. Empty if the system does not say.
CoreSet cores_of(ProcessId process);
/// The same for the calling thread.
CoreSet own_cores();

/// Binds the calling thread, and those that it starts later, if the system allows it.
void bind_to_cores(const CoreSet& cores);

}  // namespace ferry::core
