#pragma once

#include "backends/gpu/codegen/assembly.hpp"

namespace ferry::core::gpu {

/// One kernel for a reduction along one axis and for the reductions and elementwise problems that
/// follow it over the same rows. A team of threads takes each row through them all, and holds what
/// they share in registers or shared memory. The last problem may be sums down the columns, as the
/// gradients of a norm's scale and shift are, which a second kernel finishes.
void add_rows(Assembly& assembly, std::span<const Problem> chain);

}  // namespace ferry::core::gpu
