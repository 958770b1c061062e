#pragma once

#include "backends/gpu/codegen/assembly.hpp"

namespace ferry::core::gpu {

void add_indexing(Assembly& assembly, const Problem& problem);

/// Writes a SliceUpdate's values, and nothing else of its result.
void add_slice_writer(Assembly& assembly, const Problem& problem);

}  // namespace ferry::core::gpu
