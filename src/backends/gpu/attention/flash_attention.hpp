#pragma once

// The GPU's kernels for the composites of ir/attention.hpp. They keep the scores in registers, so
// memory is linear in the lengths.

#include "backends/gpu/codegen/assembly.hpp"

namespace ferry::core::gpu {

/// If it takes the forward pass, it takes the gradients too.
bool takes_attention(const GpuTarget& target, const Problem& problem);

void add_attention(Assembly& assembly, const Problem& problem);
void add_attention_gradients(Assembly& assembly, const Problem& problem);
void add_attention_bias_gradient(Assembly& assembly, const Problem& problem);

}  // namespace ferry::core::gpu
