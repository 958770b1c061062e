#pragma once

#include "backends/gpu/codegen/assembly.hpp"

namespace ferry::core::gpu {

void add_fold(Assembly& assembly, const Problem& problem);

}  // namespace ferry::core::gpu
