#pragma once

#include <vector>

#include "runtime/candidate.hpp"

namespace ferry::core::gpu {

/// ferry's own kernels for a GPU, the likeliest to be fastest first. All are deterministic, and the
/// last takes any problem and needs no workspace.
std::vector<Candidate> candidates(GpuBackend& device, const Problem& problem);

}  // namespace ferry::core::gpu
