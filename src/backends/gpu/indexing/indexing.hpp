#pragma once

#include "backends/gpu/codegen/assembly.hpp"

namespace ferry::core::gpu {

void add_line_work(Assembly& assembly, const Problem& problem);

}  // namespace ferry::core::gpu
