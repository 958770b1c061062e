#pragma once

// The loops that bring a matrix product its operands, which are found through tables.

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
  /// An element is outside unless each coordinate is from 0 up to its bound.
  std::span<const int64_t> bounds;
};

/// Copies a block into lines that are `pitch` elements apart, with `outside` beyond its bounds.
using PackLoop = void (*)(void* lines, int64_t pitch, const void* buffer, const Block& block,
                          int32_t outside);
/// The reverse, from the compute type, for a block without bounds.
using UnpackLoop = void (*)(const void* lines, int64_t pitch, void* buffer, const Block& block);

/// `to` is `from` or its compute type; or else i8 from u8, which takes 128 off.
PackLoop pack_loop(DType from, DType to);
UnpackLoop unpack_loop(DType dtype);

struct PackingLoops {
  /// Like packing, but writes the elements' addresses, with `outside` for those beyond the bounds.
  void (*locate)(const void** lines, int64_t pitch, const void* buffer, int64_t element_size,
                 const Block& block, const void* outside);
  /// Of 32-bit words. `from` has `lines` of `length`.
  void (*transpose)(void* to, int64_t to_pitch, const void* from, int64_t from_pitch, int64_t lines,
                    int64_t length);
  /// Makes each `group` lines of `pitch` elements into one line of 32-bit words.
  void (*interleave)(void* to, const void* from, int64_t pitch, int64_t lines, int64_t group);
};

PackingLoops packing_loops();

}  // namespace ferry::core::cpu::simd
