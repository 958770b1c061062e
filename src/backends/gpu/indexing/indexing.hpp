#pragma once

#include "backends/gpu/codegen/assembly.hpp"

namespace ferry::core::gpu {

void add_indexing(Assembly& assembly, const Problem& problem);

}  // namespace ferry::core::gpu
