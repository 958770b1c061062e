#include <algorithm>
#include <set>

#include "base/lists.hpp"
#include "onnx/graph.hpp"

namespace ferry::onnx {
namespace {

/// Exporters give a loop that only its condition ends the largest count that there is.
bool has_known_end(const Graph& graph, const Loop& loop) {
  if (!loop.scanned.empty()) return true;
  if (loop.start_inputs[0] == absent) return false;
  const Tensor& trips = graph.values[loop.start_inputs[0]].tensor;
  return !trips.has_value() ||
         (trips.elements() == 1 && trips.item<double>() <= Loop::most_counted_steps);
}

bool is_counted(const Graph& graph, const Loop& loop, const std::vector<Node>& body) {
  const auto is_known = [&](int value) { return value == absent || graph.values[value].is_fixed; };
  const auto is_sequence = [&](int value) {
    return value != absent && graph.values[value].is_sequence;
  };
  const auto is_plain = [&](const Node& node) {
    return (node.loop == absent || graph.loops[node.loop].is_counted) &&
           std::ranges::all_of(read_on_host(node), is_known) &&
           std::ranges::none_of(node.inputs, is_sequence) &&
           std::ranges::none_of(node.outputs, is_sequence);
  };
  return has_known_end(graph, loop) && is_known(loop.start_inputs[0]) &&
         is_known(loop.start_inputs[1]) && is_known(loop.body_outputs[0]) &&
         std::ranges::none_of(loop.body_inputs, is_sequence) && std::ranges::all_of(body, is_plain);
}

/// What a body reads of the graphs around it.
std::vector<int> captured_by(const Loop& loop, const std::vector<Node>& body) {
  std::set<int> needed(loop.body_outputs.begin(), loop.body_outputs.end());
  for (const Node& node : body) {
    for (const int value : node.needs()) needed.insert(value);
  }
  for (const Node& node : body) {
    for (const int value : node.outputs) needed.erase(value);
  }
  for (const int value : loop.body_inputs) needed.erase(value);
  needed.erase(absent);
  return {needed.begin(), needed.end()};
}

}  // namespace

void nest_loops(Graph& graph) {
  // The nodes outside all loops come first.
  std::vector<std::vector<Node>> levels(graph.loops.size() + 1);
  for (Node& node : graph.nodes) {
    if (node.loop != absent) {
      Loop& loop = graph.loops[node.loop];
      if (node.type == "LoopStart") {
        loop.start_inputs = node.inputs;
        loop.body_inputs = node.outputs;
        continue;
      }
      const std::vector<Node>& body = levels[node.loop + 1];
      loop.body_outputs.assign(node.inputs.begin() + 1, node.inputs.end());
      loop.is_counted = is_counted(graph, loop, body);
      graph.can_compile = graph.can_compile && loop.is_counted;
      node.inputs = loop.start_inputs;
      core::extend(node.inputs, captured_by(loop, body));
      node.roles = "HHx*";
    }
    levels[node.within + 1].push_back(std::move(node));
  }
  graph.nodes.clear();
  for (size_t level = 0; level < levels.size(); ++level) {
    const size_t first = graph.nodes.size();
    std::ranges::move(levels[level], std::back_inserter(graph.nodes));
    (level == 0 ? graph.pieces : graph.loops[level - 1].pieces) = {{first, graph.nodes.size()}};
  }
}

}  // namespace ferry::onnx
