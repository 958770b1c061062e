#pragma once

// What the operators for attention share. Heads are [batch, heads, length, features].

#include "onnx/lowering.hpp"
#include "tensor/attention/attention.hpp"

namespace ferry::onnx {

/// From heads, or from [batch, length, heads * features].
Tensor by_heads(const Tensor& x, int64_t heads);
/// The reverse, for an input of this shape.
Tensor arranged_like(const Tensor& y, const Shape& input);

/// With the queries' heads in groups that share keys and values. The bias may hold nothing, and a
/// cap of 0 is none.
AttentionCall grouped_attention(const Tensor& q, const Tensor& k, const Tensor& v, double scale,
                                double cap, const Tensor& bias);
/// Heads again, from what such a call gives.
Tensor ungrouped(const Tensor& x);

/// Turns the first `size` features in pairs. The tables are [batch, length, size / 2].
Tensor rotated(const Tensor& x, const Tensor& cosines, const Tensor& sines, int64_t size,
               bool is_interleaved);

}  // namespace ferry::onnx
