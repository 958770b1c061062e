#pragma once

// The inner loops of a product with weights that are quantised in blocks along K. The activations
// stay f32, or are rounded to signed bytes in the same blocks.

#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/gemm.hpp"

namespace ferry::core::cpu::simd {

/// A row of rounded activations has, for each block: its scale, the sum of its bytes, and then the
/// bytes in the order of the weights' fields. A panel of weights has, for each block: a row of
/// scales, one of zero points if there are any, and then rows of words.
struct BlockFormat {
  int64_t block_size, blocks, bits;
  bool rounds, has_zeros;

  static constexpr int64_t panel_width = 64;
  int64_t words() const { return block_size * bits / 32; }
  int64_t input_block_bytes() const {
    return rounds ? 2 * sizeof(float) + block_size : block_size * sizeof(float);
  }
  int64_t row_bytes() const { return blocks * input_block_bytes(); }
  int64_t block_bytes() const { return (words() + 1 + has_zeros) * panel_width * sizeof(float); }
};

struct BlockwiseLoops {
  /// `x` is a row of whole blocks.
  void (*prepare)(const BlockFormat& format, std::byte* to, const float* x);
  void (*multiply)(const BlockFormat& format, const std::byte* left, const std::byte* panel,
                   Sums to, int64_t rows, int64_t columns);
};

BlockwiseLoops blockwise_loops(const BlockFormat& format);

}  // namespace ferry::core::cpu::simd
