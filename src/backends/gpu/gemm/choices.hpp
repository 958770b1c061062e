#pragma once

// Which of the ways to compute a Matmul or a Convolution are worth compiling.

#include "device/selector.hpp"

namespace ferry::core::gpu {

/// The likeliest to be fastest first: `most_methods` of them, and one that serves any shape.
std::vector<Candidate> gemm_candidates(GpuBackend& device, const Problem& problem,
                                       size_t most_methods);

/// For sizes that vary. They keep to the tilings that other sizes have had, while those are not far
/// behind the best, so that a new size compiles nothing. `others` serves a side reduction's pass.
std::vector<Candidate> gemm_candidates_for_any_size(GpuBackend& device,
                                                    const CandidateSource& others);

}  // namespace ferry::core::gpu
