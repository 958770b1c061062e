#pragma once

// A kernel's view of a stage: addresses as affine functions of the kernel's own loops.

#include <optional>
#include <vector>

#include "ir/contraction.hpp"

namespace ferry::core::gpu {

/// start + sum(steps[i] * the index of loop i)
struct Affine {
  int64_t start = 0;
  std::vector<int64_t> steps;

  /// Does `loop` step through it one by one, in aligned runs of `width`?
  bool runs_along(int loop, int width) const;
};

/// Neighbouring indices of one loop that a thread handles together. The loop's size is a multiple
/// of their number, and so is the first index.
struct Lanes {
  int loop = 0;
  int width = 1;
};

/// Every place within so many indices of each loop, in row-major order.
std::vector<std::vector<int64_t>> offsets_within(const std::vector<int64_t>& extents);

/// A stage, and perhaps the problem's outputs, over some loops.
struct Mapping {
  const Expr* expr = nullptr;
  int first_buffer = 0;
  size_t inputs = 0;
  /// The inputs, then any outputs.
  std::vector<Operand> operands;
  /// The address of each operand, then the coordinates that can leave their axes.
  std::vector<Affine> forms;
  /// The size of each of those axes. Outside them the stage's result counts as zero.
  std::vector<int64_t> limits;
  /// For an epilogue: a side reduction's elements, if there is one.
  const Expr* side_elements = nullptr;
  /// For a GEMM's stage: its axes, over the contraction's loops before any were joined.
  std::vector<Coordinate> coordinates = {};
  /// Its results need be no better than if they were about to be rounded to halves.
  bool may_be_rough = false;

  bool is_plain() const { return core::is_plain(*expr, operands); }
  /// The address of the operand that moves the most memory; null if there are no operands.
  const Affine* dominant() const;
  /// How far that address moves with the loop; as far as can be if it does not move at all.
  int64_t pace(int loop) const;
  /// The loops from the one that moves it furthest to the one that moves it least.
  std::vector<int> in_memory_order(std::vector<int> loops) const;
  /// Lanes along such a loop would not all be inside or all outside.
  bool limits_move_with(int loop) const;
  /// The most lanes along the loop that the largest operand's accesses gain from.
  int natural_width(int loop, int64_t loop_size) const;
};

/// Over its own axes. It must outlive the mapping.
Mapping stage_mapping(const Stage& stage, int first_buffer);
/// A prologue over its own axes, or over a contraction's loops if there are coordinates.
Mapping prologue_mapping(const Problem& problem, size_t stage,
                         const std::vector<Coordinate>& coordinates = {});
/// Each over its own axes.
std::vector<Mapping> prologue_mappings(const Problem& problem);
Mapping epilogue_mapping(const Problem& problem, const std::vector<Coordinate>& coordinates = {});

/// A contraction in the form that its kernels work on.
struct Gemm {
  Gemm(const Problem& problem, const Contraction& contraction);

  int64_t size(Role role) const;
  /// The numbers of the role's loops, the slowest first. There is at least one.
  std::vector<int> loops_of(Role role) const;
  /// In columns; zero if the epilogue reads no partners.
  int64_t partner_distance() const;
  /// Exchanges rows with columns, and left with right.
  void transpose();

  std::vector<Loop> loops, unjoined_loops;
  /// The role whose index is the one that a side reduction of f32 keeps, if that is all it keeps.
  std::optional<Role> side_role;
  /// If a side reduction sums an operand along K: that operand's own role.
  std::optional<Role> summed_role;
  /// If the epilogue reads partners: the loop of two along which they lie. Only the columns' last
  /// loop can come after it.
  std::optional<int> partner_loop;
  Mapping left, right, epilogue;
  DType dtype;  ///< Of the operands.
  /// Of a depthwise convolution: its side reduction keeps the channels and the first of the rows'
  /// loops, as the mean of a squeeze-and-excite does.
  bool side_keeps_samples = false;
  /// If its weights have had zeros added that meet real elements: the GEMM as it was without.
  std::shared_ptr<const Gemm> exact;
};

}  // namespace ferry::core::gpu
