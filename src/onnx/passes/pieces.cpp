// A size or a branch that depends on a value cannot be traced, since the host has to read that
// value. So the graph is cut wherever a node reads one that the nodes since the last cut have made.

#include <set>

#include "onnx/graph.hpp"

namespace ferry::onnx {
namespace {

std::vector<int> read_on_host(const Node& node) {
  std::vector<int> values;
  for (const Condition& condition : node.conditions) values.push_back(condition.value);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] != absent && role_of(node.roles, i) == Role::host)
      values.push_back(node.inputs[i]);
  }
  return values;
}

std::vector<int> arguments_of(const Graph& graph, const Piece& piece) {
  std::set<int> used, left_out;
  for (const std::vector<Cell>* cells : {&graph.params, &graph.states}) {
    for (const Cell& cell : *cells) left_out.insert(cell.value);
  }
  for (size_t at = piece.first; at < piece.end; ++at) {
    const Node& node = graph.nodes[at];
    used.insert(node.inputs.begin(), node.inputs.end());
    left_out.insert(node.outputs.begin(), node.outputs.end());
    for (const int value : read_on_host(node)) left_out.insert(value);
  }
  std::vector<int> arguments;
  for (const int value : used) {
    if (value != absent && !graph.values[value].is_fixed && !left_out.contains(value))
      arguments.push_back(value);
  }
  return arguments;
}

}  // namespace

void cut_into_pieces(Graph& graph) {
  std::set<int> made;
  graph.pieces = {{0, 0}};
  for (const Node& node : graph.nodes) {
    for (const int value : read_on_host(node)) {
      if (!made.contains(value)) continue;
      graph.pieces.push_back({graph.pieces.back().end, graph.pieces.back().end});
      made.clear();
    }
    if (!node.is_fixed) made.insert(node.outputs.begin(), node.outputs.end());
    ++graph.pieces.back().end;
  }
  for (Piece& piece : graph.pieces) piece.arguments = arguments_of(graph, piece);
}

}  // namespace ferry::onnx
