#pragma once

// Layout assignment. A trace lays each value out as eager code would, so a reshape that strides
// cannot express is a row-major copy, and all that follows it has lost its channels-last order.
// This pass keeps such axes apart instead, and copies only for a kernel that needs them joined.

#include "compile/passes/simplifying.hpp"

namespace ferry::core {

/// Rewrites the graph, with its sources and origins. The result serves just these sizes.
void assign_layouts(SimplifiedGraph& simplified);

}  // namespace ferry::core
