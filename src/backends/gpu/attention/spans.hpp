#pragma once

#include "backends/gpu/codegen/assembly.hpp"

namespace ferry::core::gpu {

/// The kernels of `Attention::survey`.
void add_attention_spans(Assembly& assembly, const Problem& problem);

}  // namespace ferry::core::gpu
