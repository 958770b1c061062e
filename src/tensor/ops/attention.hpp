#pragma once

// Attention as one primitive, on the devices that have it.

#include "ferry/tensor.hpp"

namespace ferry {

/// For heads of `features` features, multiplied in `dtype`.
bool has_fused_attention(const Device& device, DType dtype, int64_t features);

/// softmax(scale * q k' + offsets) v. Each of q, k and v is [batch, heads, length, features], and
/// none is empty. `offsets` holds nothing, or is f32 with four axes that broadcast to the scores.
/// A query whose offsets are all -infinity gives zeros.
Tensor fused_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& offsets,
                       double scale);

/// The same for all three in one tensor, [batch, heads, length, 3, features], whose gradient is
/// then made in one piece too.
Tensor fused_attention(const Tensor& qkv, const Tensor& offsets, double scale);

/// `matmul` in the dtype of `v`, which has the same batch axes as the weights. They are f32 or f64.
Tensor weighted_values(const Tensor& weights, const Tensor& v);

/// The softmax of those scores along the last axis, with zeros for a row of -infinity.
Tensor masked_softmax(const Tensor& scores);

}  // namespace ferry
