#pragma once

// Epilogues that a Matmul's rows and columns cannot express. A rotary embedding has the same angles
// for every head, and takes each feature together with another of its head; a gate for each sample
// is the same for all its tokens. So the epilogue gets axes for those, and may read partners.

#include "compile/passes/group.hpp"

namespace ferry::core {

/// One group that does the work of a Matmul and of a reader of its results, if there is one. The
/// reader is elementwise, or concatenates two halves. The graph's sizes must be fixed.
std::optional<Group> merged_over_finer_axes(const Group& product, const Group& reader);

}  // namespace ferry::core
