#pragma once

#include <vector>

#include "device/candidate.hpp"

namespace ferry::core::gpu {

/// ferry's own kernels for a GPU, the likeliest to be fastest first. All are deterministic, and the
/// last takes any problem and needs no workspace.
/// Of a GEMM's many methods only the first few are worth compiling: `most_methods` of them.
std::vector<Candidate> candidates(GpuBackend& device, const Problem& problem,
                                  size_t most_methods = 8);

/// Solves a reduction along one axis, and then problems over the same rows, in one kernel. It takes
/// all their buffers, one problem's after the other's. `chain` must outlive it.
Candidate row_candidate(GpuBackend& device, std::span<const Problem> chain);

bool has_kernel_for(std::string_view composite);

}  // namespace ferry::core::gpu
