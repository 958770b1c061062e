#pragma once

// A few rows times quantised weights, whose time is that of the weights' bytes. With more rows it
// is quicker to widen the weights for the time of a GEMM.

#include "backends/gpu/codegen/assembly.hpp"

namespace ferry::core::gpu {

bool takes_blockwise_product(const GpuTarget& target, const Problem& problem);
void add_blockwise_product(Assembly& assembly, const Problem& problem);

}  // namespace ferry::core::gpu
