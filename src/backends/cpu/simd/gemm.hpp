#pragma once

// The inner loops of a matrix product whose operands are found through tables.

#include <array>
#include <span>

#include "ferry/dtype.hpp"
#include "ferry/shape.hpp"

namespace ferry::core::cpu::simd {

/// The most spatial axes that a convolution can have.
constexpr int most_bounds = Shape::max_rank - 2;

/// What a row, a column or a step in depth adds to an element's position in its buffer, and to
/// each of its coordinates that can leave the tensor.
struct Place {
  int64_t position = 0;
  std::array<int64_t, most_bounds> coordinates = {};
};

struct Run {
  Place start;
  int64_t length;
};

/// A block of a matrix in a buffer. Each of its lines is made of the same runs.
struct Block {
  std::span<const Run> lines;  ///< Each run here stands for `length` lines, `line_step` apart.
  Place line_step;
  std::span<const Run> runs;
  Place step;  ///< From one element of a run to the next.
  /// An element counts as zero unless each coordinate is from 0 up to its bound.
  std::span<const int64_t> bounds;
};

/// Values of the compute type, with their strides in elements.
struct Matrix {
  void* data;
  int64_t row_stride, column_stride;
};

struct GemmLoops {
  /// The rows of `right` and `product` must have room for a multiple of this many columns.
  int64_t column_multiple;
  /// Copies a block into lines that are `pitch` elements apart.
  void (*pack)(void* lines, int64_t pitch, const void* buffer, const Block& block);
  /// The reverse, for a block without bounds.
  void (*unpack)(const void* lines, int64_t pitch, void* buffer, const Block& block);
  /// Sets `product` to left * right, or adds that to it. Only `left` may have a column stride
  /// other than one.
  void (*multiply)(Matrix product, Matrix left, Matrix right, int64_t rows, int64_t columns,
                   int64_t depth, bool adds);
};

GemmLoops gemm_loops(DType dtype);

}  // namespace ferry::core::cpu::simd
