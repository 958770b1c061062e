#pragma once

#include <functional>

#include "compile/passes/group.hpp"

namespace ferry::core {

/// One group that does the work of both, if there is one. An elementwise `second` joins the
/// epilogue of any `first` with as many elements; two reductions over the same axes become one
/// pass.
std::optional<Group> merged(const Group& first, const Group& second);

/// A GEMM that gathers a reduction of its results as it writes them, if it can.
std::optional<Group> with_side_reduction(Group product, Group reduction);

/// A reduction of rows that goes on to a group over the same rows, if it can.
std::optional<Group> fused_row_wise(Group reduction, const Group& next);

/// Such a chain that also sums its columns, if it can with so many buffers as arguments. No other
/// group may follow those sums.
std::optional<Group> with_column_sums(Group chain, Group sums, size_t most_arguments);

/// Along one axis that runs through memory, and short enough for one block to take each row alone.
bool reduces_rows(const Group& group);
/// Over all axes but the last, in f32.
bool sums_columns(const Group& group);

/// Not so for those that were told, as they were traced, how their inputs lie.
bool takes_any_strides(const FusionRoot& root);

/// Does it read a buffer that it writes, other than each element just before replacing it?
bool clobbers_its_input(const Group& group);

/// The Matmul with the column sums as its side reduction, if they are of one of its factors.
std::optional<Group> with_sum_of_factor(Group product, const Group& sums);

/// The group without the writes that `is_needed` turns down, nor the work that only they needed.
Group with_needed_writes(Group group, const std::function<bool(int buffer)>& is_needed);

}  // namespace ferry::core
