#pragma once

// Tiny jobs with known answers. A library is believed only after it has got one right.

#include "device/candidate.hpp"

namespace ferry::core {

/// Builds and runs a kernel that adds its one scalar to the first 64-bit integer of its one buffer.
/// Throws DeviceError if anything goes wrong.
void try_adding_kernel(GpuBackend& device, const KernelSource& source);

/// Runs the first candidate that takes the problem, and compares its one, dense output with the
/// reference's.
/// Throws DeviceError if none takes it or the answer is wrong.
void try_problem(Backend& device, const Problem& problem, const std::vector<Candidate>& candidates);

/// Calls `trial` on each device until it passes on one: the others may be busy or full.
/// Otherwise it throws the first failure.
void try_on_any(std::span<Backend* const> devices, const std::function<void(Backend&)>& trial);

}  // namespace ferry::core
