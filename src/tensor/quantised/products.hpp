#pragma once

// Products of quantised tensors. A device that has no kernel for one widens the factors for the
// time of the product.

#include "ferry/convolution.hpp"
#include "ferry/tensor.hpp"

namespace ferry {

/// Integers of 8 bits, and the one among them that stands for 0.
struct Codes {
  Tensor values;
  Tensor zero = {};  ///< It broadcasts to the values' shape. If it holds nothing, it is 0.
};

// `sums` is i32, which is exact and wraps; or f32, which some devices are quicker to give.

Tensor integer_matmul(const Codes& a, const Codes& b, DType sums);
/// The input has one zero point, and the weight one or one for each output channel.
Tensor integer_conv(const Codes& x, const Codes& weight, const ConvGeometry& geometry, DType sums);

/// Each byte's fields along a new last axis, the lowest first. They are signed if the bytes are.
Tensor unpacked(const Tensor& bytes, int64_t bits);

/// A matrix [columns, K], with a scale and a zero point for each block along K.
struct BlockwiseWeights {
  Tensor codes;       ///< u8 [columns, blocks, bytes], with fields of `bits`.
  Tensor scales;      ///< [columns, blocks]
  Tensor zeros = {};  ///< The same. If it holds nothing they are in the middle of the range.
  int64_t bits = 4;
};

/// [columns, depth], where that is K or less.
Tensor dequantised(const BlockwiseWeights& weights, int64_t depth, DType dtype);

/// x [..., K] times their transpose, in f32 or wider. The last block may reach beyond K. With
/// `may_round`, x may be quantised to 8 bits in the same blocks.
Tensor blockwise_matmul(const Tensor& x, const BlockwiseWeights& weights, bool may_round);

}  // namespace ferry
