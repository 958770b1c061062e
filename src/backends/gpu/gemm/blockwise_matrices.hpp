#pragma once

// Up to 16 rows of halves times quantised weights, on cooperative matrices.

#include "backends/gpu/codegen/assembly.hpp"

namespace ferry::core::gpu {

/// For a problem that `takes_blockwise_product`.
bool suits_blockwise_matrices(const GpuTarget& target, const Problem& problem);
void add_blockwise_matrices(Assembly& assembly, const Problem& problem);

}  // namespace ferry::core::gpu
