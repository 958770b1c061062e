#pragma once

// The composites that multiply by quantised weights.

#include "ir/problem.hpp"

namespace ferry::core {

/// A Matmul or a forward Convolution of (left - its zero point) by (right - its zero points), as
/// exact i32 sums that wrap. A convolution's padding counts as the zero point.
struct IntegerProduct {
  static constexpr std::string_view name = "integer product";
  /// u8; i8 or u8; an i32 scalar; and i32 in the result's shape, with a value for each column.
  enum Input { left, right, left_zero, right_zero };

  /// `product` is a Matmul or a Convolution of the first two inputs.
  static Composite composite(const Primitive& product, std::span<const Operand> inputs);
  /// The problem with that primitive for its fusion root.
  static Problem as_product(Problem problem);
};

/// x times the transpose of (codes - zeros) * scales, in which each block along K has its own scale
/// and zero point. The codes are unsigned, and the first of a byte is in its lowest bits.
struct BlockwiseProduct {
  static constexpr std::string_view name = "blockwise product";
  /// f32 [rows, K]; u8 [columns, blocks, bytes]; reals [columns, blocks]; and the same of u8 or of
  /// reals. Without that last input the zero points are in the middle of the codes' range.
  enum Input { x, codes, scales, zeros };

  int64_t bits;  ///< 2, 4 or 8.
  /// A kernel may round x to signed bytes, on a scale for each block.
  bool may_round;

  Composite composite(int64_t rows, int64_t columns, int64_t depth) const;
  static BlockwiseProduct of(const Composite& composite);
};

inline bool is_quantised_product(std::string_view composite) {
  return composite == IntegerProduct::name || composite == BlockwiseProduct::name;
}

}  // namespace ferry::core
