#pragma once

#include "backends/gpu/codegen/assembly.hpp"

namespace ferry::core::gpu {

// The composites "attention" and "attention gradient", whose one attribute is the scale.
//
// They take q, k and v, each [batch, heads, length, features]; the second also the result and its
// gradient; and both, last, any f32 offsets, which broadcast to [batch, heads, queries, keys]. The
// first's result is like q. The second's is [batch, heads, the longer length, 3, features], and
// holds the gradients of q, k and v from the start of that length.

/// It looks only at the dtypes and the features of q, k and v.
bool takes_attention(const GpuTarget& target, const Problem& problem);

/// All but the offsets are plain, in rows that start at multiples of 16 bytes.
void add_attention(Assembly& assembly, const Problem& problem);

}  // namespace ferry::core::gpu
