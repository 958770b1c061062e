#pragma once

// A Problem is one kernel's work: a fusion root, with a prologue for each argument and an epilogue.

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/primitive.hpp"

namespace ferry::core {

/// Does an expression of these inputs only hand over one buffer's elements?
inline bool is_plain(const Expr& expr, std::span<const Operand> inputs) {
  return expr.is_just(ScalarOp::input) && !inputs[0].is_iota;
}

/// An expression evaluated at each index of `shape`. Every input has that shape.
struct Stage {
  Shape shape;
  std::vector<Operand> inputs;
  Expr expr;
  /// Its inputs seldom change from one run to the next, as weights do not in inference.
  bool is_invariant = false;

  bool is_plain() const { return core::is_plain(expr, inputs); }
};

/// No fusion root: the epilogue is all that there is.
struct Elementwise {};

/// Several reductions over the same axes: reducer `i` takes the prologue's result `i`.
struct Reduction {
  AxisList axes;  ///< Ascending. They stay in the epilogue's shape, with size one.
  std::vector<Reducer> reducers;
};

using FusionRoot = std::variant<Elementwise, Reduction, Fold, Matmul, Convolution, Concatenate,
                                Indexing, SliceUpdate, Scan, Collective, Composite>;

/// A reduction of what a problem writes, such as a batch norm's statistics. A kernel that gathers
/// it on the way saves a pass over memory.
struct SideReduction {
  /// Each reducer's element. Its inputs are the epilogue's, and its root leaves are the
  /// problem's outputs, rounded as they are stored.
  Expr elements;
  Reduction reduction;  ///< Over axes of the epilogue's shape.
  Stage epilogue;
  std::vector<Operand> outputs;
  /// If set, it is instead the one sum along K of that factor of a Matmul, which is a plain matrix.
  /// That is the root leaf, and the axes are those of [K, rows or columns].
  std::optional<int> factor = {};
};

/// No shape in a problem is empty. Its buffers come in this order: the inputs of each prologue,
/// those of the epilogue, the outputs, and then any side reduction's inputs and outputs. An
/// output may share its buffer with an input of the epilogue that has the same layout, so a
/// kernel reads all that an index needs before it writes there.
///
/// On a GPU, the epilogue of a Matmul of two matrices may cut the rows and the columns into several
/// axes, such as samples and tokens, or heads and features. If those end in [2, distance], it may
/// also read root leaf 1, the result's partner: the one at the other place along the axis of two.
struct Problem {
  FusionRoot root;
  std::vector<Stage> prologues;  ///< One for each argument of the fusion root.
  Stage epilogue;                ///< Sees the fusion root's results, unrounded, as `root` leaves.
  std::vector<Operand> outputs;  ///< One for each result of the epilogue.
  std::optional<SideReduction> side = {};
  /// In a row-wise chain, whose buffers are numbered through all its problems: for each of this
  /// one's, the first that has the same elements at the same indices.
  std::vector<int> origins = {};

  /// All of them, in the buffers' order.
  std::vector<Operand> operands() const;
  /// The place among the buffers of a prologue's first input; `prologues.size()` for the
  /// epilogue's.
  int first_buffer(size_t stage) const;
  int first_output() const;
  int end_of_outputs() const { return first_output() + static_cast<int>(outputs.size()); }

  /// Is the fusion root a Matmul or a Convolution?
  bool multiplies() const;
  /// Is it the fusion root alone, on buffers of one dtype? That is what vendor libraries take.
  bool is_bare() const;
  /// The dtype of the fusion root's result number `slot`. A product of halves may give f32.
  DType root_dtype(int slot = 0) const;
  /// The epilogue's shape, with any axes that it cuts put together again.
  Shape root_shape() const;
  /// How many columns lie between partners; zero if the epilogue reads none.
  int64_t partner_distance() const;
};

/// A problem's side reduction as a problem of its own, to be run after the rest.
struct SidePass {
  explicit SidePass(const Problem& whole);

  Problem problem;
  std::vector<int> buffers;  ///< Their places among the whole's.
};

Problem without_side(Problem problem);

/// With each result's partner in its place.
Layout partner_layout(const Layout& layout);

/// The stage that reads one operand.
Stage plain_stage(const Operand& operand);

/// The fusion root that computes a primitive; Elementwise for a Map.
FusionRoot root_of(const Primitive& primitive);

/// The problem that computes one primitive, other than a view.
Problem problem_for(const Primitive& primitive, std::span<const Operand> inputs,
                    const Operand& result);

/// The same work with the fewest axes, for Elementwise and Reduction; others come back unchanged.
/// The kept axes come first, at least one, then any reduced ones, at least one. Each group is in
/// memory order, so its last axis is the one to vectorise.
Problem with_merged_axes(Problem problem);

/// The one that moves the most memory; null if there are none.
const Operand* dominant_operand(std::span<const Operand> operands);

/// A GEMM's multiplications and additions.
double operations_of(const Problem& problem);

/// One line for logs: "convolution forward f32 [128, 1, 28, 28] [32, 1, 3, 3] -> ...".
std::string describe(const Problem& problem);

void append(Key& key, const Stage& stage);
void append(Key& key, const Problem& problem);

}  // namespace ferry::core
