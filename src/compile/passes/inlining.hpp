#pragma once

#include "compile/passes/group.hpp"
#include "ir/graph.hpp"

namespace ferry::core {

/// A node's buffer has the node's number. Those of the outputs follow.
inline int output_buffer(const Graph& graph, size_t output) {
  return graph.outputs()[output].overwrites.value_or(graph.nodes().size() + output);
}

/// Fusion's first half. Decides which values go to memory, and gives each a group that computes it
/// with all the others inlined. The groups are in order, and end with one for each output.
std::vector<Group> inline_graph(const Graph& graph, Recipes& recipes, bool is_for_gpu);

}  // namespace ferry::core
