#pragma once

#include "backends/gpu/codegen/assembly.hpp"

namespace ferry::core::gpu {

void add_resampling(Assembly& assembly, const Problem& problem);

}  // namespace ferry::core::gpu
