#pragma once

#include "compile/graph.hpp"
#include "compile/group.hpp"

namespace ferry::core {

/// The kernels that compute a graph's outputs, in an order in which they may run.
std::vector<Group> fuse(const Graph& graph);

}  // namespace ferry::core
