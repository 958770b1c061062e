#pragma once

#include <vector>

#include "runtime/candidate.hpp"

namespace ferry::core::gpu {

/// ferry's own kernels for a GPU, the likeliest to be fastest first. All are deterministic, and the
/// last takes any problem and needs no workspace.
/// Of a product's many methods only the first few are worth compiling: `most_methods` of them.
std::vector<Candidate> candidates(GpuBackend& device, const Problem& problem,
                                  size_t most_methods = 10);

}  // namespace ferry::core::gpu
