#pragma once

// The kernels whose speed is that of memory.

#include "backends/gpu/codegen/assembly.hpp"
#include "backends/gpu/codegen/loop_nest.hpp"

namespace ferry::core::gpu {

void add_elementwise(Assembly& assembly, const Problem& problem);
void add_reduction(Assembly& assembly, const Problem& problem, bool may_split);
/// Each result is a plain sum of products. It suits depthwise convolutions, matrices times
/// vectors and very short sums, where tiles would be mostly empty.
void add_direct_gemm(Assembly& assembly, const Gemm& gemm, bool may_split);

/// Adds up the `splits` partial results of a GEMM that lie one after the other in `partials`,
/// each row-major in batch, row and column, and writes them through its epilogue.
void add_partial_sums(Assembly& assembly, const Gemm& gemm, Region partials, int64_t splits);

}  // namespace ferry::core::gpu
