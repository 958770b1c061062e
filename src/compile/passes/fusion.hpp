#pragma once

#include "compile/passes/group.hpp"
#include "ir/graph.hpp"

namespace ferry::core {

struct FusionOptions {
  /// Only a GPU's kernels take side reductions and row-wise fusion.
  bool is_for_gpu = false;
};

/// The kernels that compute a graph's outputs, in an order in which they may run.
std::vector<Group> fuse(const Graph& graph, Recipes& recipes, const FusionOptions& options = {});

}  // namespace ferry::core
