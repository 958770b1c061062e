#pragma once

#include "backends/gpu/codegen/assembly.hpp"

namespace ferry::core::gpu {

bool has_attention(const GpuTarget& target, DType dtype, int64_t features);

/// For an Attend whose q, k, v, result and gradient are plain, in rows that start at multiples of
/// 16 bytes.
void add_attention(Assembly& assembly, const Problem& problem);

}  // namespace ferry::core::gpu
