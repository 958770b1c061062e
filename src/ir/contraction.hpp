#pragma once

// Matmul and the three directions of convolution, restated as one kind of loop nest so that one
// tiled kernel serves them all:
//
//   result[batch, row, column] = sum over k of left[batch, row, k] * right[batch, k,
//   column]

#include <array>
#include <vector>

#include "ir/problem.hpp"

namespace ferry::core {

enum class Role : uint8_t { batch, row, column, k };

struct Loop {
  Role role;
  int64_t size;
};

/// The position along one axis of a tensor: start + sum(steps[i] * the index of loop i).
struct Coordinate {
  int64_t start = 0;
  std::vector<int64_t> steps;
  /// It can leave the axis, and the element then counts as zero. Never so for the result.
  bool can_leave = false;
};

struct Contraction {
  /// The loops of one role make one index, the earlier ones varying more slowly.
  std::vector<Loop> loops;
  /// A coordinate for each axis of each side.
  std::vector<Coordinate> left, right, result;
  /// The prologues that the two sides read.
  int left_stage = 0, right_stage = 1;
  /// If the epilogue reads partners: the loop of two along which they lie.
  std::optional<int> partner_loop = {};

  /// The product of the role's loops. Only K can be zero, and the result is then zero.
  int64_t size(Role role) const;
};

/// Where the columns begin in the shape of a Matmul's epilogue, given that of its left factor.
int first_column_axis(const Shape& left, const Shape& result);

/// The contractions that together write each element of a Matmul's or Convolution's result once.
/// There are several only for a strided data gradient: one for each position within the stride.
std::vector<Contraction> contractions_of(const Problem& problem);

/// How far an operand's address moves with each loop, in elements.
std::vector<int64_t> loop_strides(const std::vector<Coordinate>& coordinates, const Layout& layout);

}  // namespace ferry::core
