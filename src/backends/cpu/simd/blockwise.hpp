#pragma once

// The inner loops of a product with weights that are quantised in blocks along K. The activations
// stay f32, or are rounded to signed bytes in the same blocks.

#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/gemm.hpp"

namespace ferry::core::cpu::simd {

/// A row of rounded activations has, for each block: its scale, the sum of its bytes, and then the
/// bytes in the order of the weights' fields. A panel of weights has a row for each word of codes,
/// then for each block's scale, and then for each block's zero point if there are any.
struct BlockFormat {
  int64_t block_size, blocks, bits;
  bool rounds, has_zeros;

  static constexpr int64_t panel_width = 64;
  int64_t words() const { return block_size * bits / 32; }
  int64_t input_block_bytes() const {
    return rounds ? 2 * sizeof(float) + block_size : block_size * sizeof(float);
  }
  int64_t row_bytes() const { return blocks * input_block_bytes(); }
  int64_t panel_bytes() const {
    return blocks * (words() + 1 + has_zeros) * panel_width * sizeof(float);
  }

  /// A planar row has a word for each of the weights' words: in one plane what their zero point
  /// takes off, and in one for each field the bytes that it meets. The blocks' scales follow.
  int64_t padded_blocks() const { return (blocks + 15) / 16 * 16; }
  int64_t plane_words() const { return padded_blocks() * words(); }
  int64_t planar_bytes() const { return ((1 + 8 / bits) * plane_words() + padded_blocks()) * 4; }
};

struct BlockwiseLoops {
  /// `x` is a row of whole blocks.
  void (*prepare)(const BlockFormat& format, std::byte* to, const float* x);
  void (*multiply)(const BlockFormat& format, const std::byte* left, const std::byte* panel,
                   Sums to, int64_t rows, int64_t columns);

  // For rounded activations, and weights without zero points of their own.

  void (*make_planar)(const BlockFormat& format, std::byte* to, const std::byte* row) = nullptr;
  /// Of a planar row with some columns as they lie. `scales` may be read a vector too far.
  void (*dots)(const BlockFormat& format, const std::byte* planar, const std::byte* codes,
               const float* scales, float* to, int64_t columns) = nullptr;
};

BlockwiseLoops blockwise_loops(const BlockFormat& format);

}  // namespace ferry::core::cpu::simd
