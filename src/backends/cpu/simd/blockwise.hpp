#pragma once

// The inner loops of a product with weights that are quantised in blocks along K. The activations
// are quantised in the same blocks, as one signed byte each or as several digits of that size.

#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/gemm.hpp"

namespace ferry::core::cpu::simd {

/// A row of activations has, for each block and each digit: the digit's scale, the sum of what it
/// stands for, and then its bytes in the order of the weights' fields. A panel of weights has, for
/// each block: a row of scales, one of zero points if there are any, and then rows of words.
struct BlockFormat {
  int64_t block_size, blocks, bits, digits;
  bool has_zeros;

  static constexpr int64_t panel_width = 64;
  int64_t words() const { return block_size * bits / 32; }
  int64_t digit_bytes() const { return 2 * sizeof(float) + block_size; }
  int64_t row_bytes() const { return blocks * digits * digit_bytes(); }
  int64_t block_bytes() const { return (words() + 1 + has_zeros) * panel_width * sizeof(float); }
};

struct BlockwiseLoops {
  /// `x` is a row of whole blocks, which this overwrites.
  void (*quantise)(const BlockFormat& format, std::byte* to, float* x);
  void (*multiply)(const BlockFormat& format, const std::byte* left, const std::byte* panel,
                   Sums to, int64_t rows, int64_t columns);
};

BlockwiseLoops blockwise_loops();

}  // namespace ferry::core::cpu::simd
