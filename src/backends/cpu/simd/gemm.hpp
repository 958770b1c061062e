#pragma once

// The microkernels of matrix products. They take K a word at a time: one real, or the two bf16s or
// four bytes that one of the processor's dot products takes.

#include <cstddef>
#include <optional>

#include "ferry/dtype.hpp"

namespace ferry::core::cpu::simd {

/// Rows are best given in multiples of this.
constexpr int64_t microkernel_rows = 6;

/// Sums in rows that are `pitch` apart. Whole vectors are read and written, but a row's last one
/// may overlap the next row.
struct Sums {
  void* data = nullptr;
  int64_t pitch = 0;
};

struct Factors {
  /// K is in segments, and each row's lies where this table says: [segment * table_pitch + row].
  const void* const* left;
  int64_t table_pitch, segments;
  int64_t words;                   ///< In a segment.
  int64_t left_offset, left_step;  ///< In bytes: to a segment's first word, and to each next.
  const void* right;               ///< For each word of K, a word for each column.
  int64_t right_pitch;             ///< In words.
  /// What is brought into L2 meanwhile. It moves on by the step for each word of each six rows.
  const std::byte* upcoming = nullptr;
  int64_t upcoming_step = 0;
};

struct Microkernel {
  DType left, right, sum;
  int64_t group;  ///< The elements in a word.
  int64_t lanes;  ///< The rows of the right factor have room for a multiple of this many columns.
  /// Sets `to` to the product, plus `from` if there is that.
  void (*multiply)(Factors& factors, Sums from, Sums to, int64_t rows, int64_t columns);

  int64_t word_size() const { return size_of(sum); }
};

/// For a left factor of reals, or of u8.
Microkernel gemm_microkernel(DType left);
/// One in which a segment is a single tap, with an element for each column.
std::optional<Microkernel> depthwise_microkernel(DType left);

/// Adds column_terms[column] + column_factors[column] * row_terms[row], wrapping.
using OffsetLoop = void (*)(Sums sums, int64_t rows, int64_t columns, const int32_t* column_terms,
                            const int32_t* column_factors, const int32_t* row_terms);
OffsetLoop offset_loop();

/// f32s, with their strides in elements.
struct Matrix {
  void* data;
  int64_t row_stride, column_stride;
};

/// Sets `product` to left * right, or adds that to it. Only `left` may have a column stride other
/// than one, and the others' rows have room for whole vectors.
using MatrixProduct = void (*)(Matrix product, Matrix left, Matrix right, int64_t rows,
                               int64_t columns, int64_t depth, bool adds);
MatrixProduct matrix_product();

}  // namespace ferry::core::cpu::simd
