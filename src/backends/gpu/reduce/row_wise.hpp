#pragma once

#include "backends/gpu/codegen/assembly.hpp"

namespace ferry::core::gpu {

/// One kernel for a reduction along one axis and for the reductions and elementwise problems that
/// follow it over the same rows. A team of threads takes each row through them all, so only the
/// first has to wait for the device's memory.
void add_rows(Assembly& assembly, std::span<const Problem> chain);

}  // namespace ferry::core::gpu
