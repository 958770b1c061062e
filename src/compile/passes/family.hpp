#pragma once

// Products of one input, with their weights side by side: which can be made one, and that one.

#include <functional>

#include "compile/passes/group.hpp"

namespace ferry::core {

/// Of a Matmul of two matrices, or the output channels of a forward convolution.
int64_t columns_of(const Group& product);
/// Does it write whole rows of those columns, one after the other?
bool writes_rows(const Group& product);
/// Equal for products that differ only in their weights' columns and in cheap epilogues.
std::string kinship_of(const Group& product);

class Family {
 public:
  /// Takes those of one kinship whose epilogues it can join. What those read for each column has to
  /// be in a buffer that `is_invariant`.
  Family(const std::vector<Group>& kin, const std::function<bool(int buffer)>& is_invariant);

  /// In the order of their columns.
  std::vector<Group> members() const;
  /// The one view of all their weights, if those lie side by side already.
  std::optional<Access> weights_in_place() const;
  /// The one product, last, after the loop-invariant groups that join its weights and the like.
  /// They take new buffers from `next_buffer` on.
  std::vector<Group> joined(int& next_buffer) const;

 private:
  using Run = std::vector<Group>;
  using Concatenation =
      std::function<Access(const std::vector<Formula>&, int axis, const AxisList& order)>;

  Access joined_read(const Run& run, size_t slot, const Shape& shape,
                     const Concatenation& concatenated) const;
  Formula joined_epilogue(Recipe shape, const Concatenation& concatenated) const;

  /// Those of a run have one epilogue. All have one shape, but for the axis that is joined.
  std::vector<Run> runs_;
};

}  // namespace ferry::core
