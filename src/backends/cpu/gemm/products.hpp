#pragma once

#include "device/candidate.hpp"

namespace ferry::core::cpu {

/// For a Matmul, a Convolution or a quantised product. No result depends on the number of threads.
Candidate product_candidate();

/// For a BlockwiseProduct whose prologues are plain. Null if it cannot do the epilogue.
RunnablePtr blockwise_kernel(const Problem& problem);

}  // namespace ferry::core::cpu
