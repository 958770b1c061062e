#pragma once

// What the quantised operators share.

#include "onnx/lowering.hpp"
#include "tensor/quantised/products.hpp"

namespace ferry::onnx {

/// (values - zero) * scale. The last two broadcast to the first, and the zero may hold nothing.
struct Quantised {
  Tensor values, scale, zero = {};

  /// Three inputs in that order, from `first` on.
  static Quantised from(const Call& call, size_t first) {
    return {call.exactly(first), call.exactly(first + 1), call[first + 2]};
  }
  /// In f32 or wider.
  Tensor dequantised() const;
};

/// Without axes, if it has one element.
Tensor scalar_if_single(const Tensor& x);
/// The same, and a vector as a column: one value for each row of a matrix.
Tensor by_row(const Tensor& given);

/// The nearest that the dtype holds, with halves going to the even one.
Tensor quantised(const Tensor& x, const Tensor& scale, const Tensor& zero, DType dtype);
/// To u8, on a scale that takes in all of `x`, and 0.
Quantised dynamically_quantised(const Tensor& x);

// These give f32. A vector of scales or zero points is for the rows of `a`, the columns of `b`, or
// the output channels of `weight`.

Tensor quantised_matmul(const Quantised& a, const Quantised& b);
Tensor quantised_conv(const Quantised& x, const Quantised& weight, const ConvGeometry& geometry);

inline Tensor plus_bias(const Tensor& y, const Tensor& bias) {
  return bias.has_value() ? y + bias : y;
}

/// How QuantizeLinear and DequantizeLinear spread their scales and zero points over a tensor.
struct Granularity {
  explicit Granularity(Attributes& attributes);
  Granularity(int64_t axis, int64_t block_size) : axis(axis), block_size(block_size) {}

  /// `f` of the three, reshaped so that they broadcast. Its result has the values' shape.
  Tensor spread(const Quantised& given, const std::function<Tensor(const Quantised&)>& f) const;
  Tensor dequantised(const Quantised& x) const { return spread(x, &Quantised::dequantised); }

  int64_t axis, block_size;
};

}  // namespace ferry::onnx
