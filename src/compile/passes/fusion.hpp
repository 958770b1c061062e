#pragma once

#include "compile/passes/group.hpp"
#include "device/target.hpp"
#include "ir/graph.hpp"

namespace ferry::core {

/// The kernels that compute a graph's outputs, in an order in which they may run. `target` is null
/// for the CPU; only a GPU's kernels take side reductions and row-wise fusion.
std::vector<Group> fuse(const Graph& graph, Recipes& recipes, const GpuTarget* target);

}  // namespace ferry::core
