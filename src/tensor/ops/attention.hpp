#pragma once

// The parts of the composite "attention": what runs it whole, and what it is otherwise made of.

#include "ferry/tensor.hpp"
#include "ir/primitive.hpp"

namespace ferry {

/// `q` is [batch..., heads, length, features].
core::Composite attention_composite(const Tensor& q, const Tensor& k, double scale);

/// softmax(scale * q k' + offsets) v, on a device that claims it. Each of q, k and v is [batch,
/// heads, length, features], and none is empty. `offsets` holds nothing, or is f32 with four axes
/// that broadcast to the scores. A query whose offsets are all -infinity gives zeros.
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
