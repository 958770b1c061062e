#pragma once

#include "backends/gpu/language/statement.hpp"
#include "backends/gpu/targets/spirv/module.hpp"

namespace ferry::core::gpu::spirv {

/// For a statement whose one result follows from its arguments, which have these ids.
Id print_arithmetic(Module& module, const Statement& statement, const Words& args);

}  // namespace ferry::core::gpu::spirv
