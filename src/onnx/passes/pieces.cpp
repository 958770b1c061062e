// A size or a branch that depends on a value cannot be traced, since the host has to read that
// value. So the graph is cut wherever a node reads one that the nodes since the last cut have made,
// and around each loop that the host steps through.

#include <set>

#include "onnx/graph.hpp"

namespace ferry::onnx {
namespace {

class Cutter {
 public:
  explicit Cutter(const Graph& graph) : graph_(graph), is_constant_(graph.values.size()) {
    for (size_t number = 0; number < graph.values.size(); ++number) {
      const Value& value = graph.values[number];
      is_constant_[number] = value.is_fixed && value.tensor.has_value() && !value.is_overridable;
    }
  }

  std::vector<Piece> pieces_of(const Piece& whole) const {
    std::set<int> made;
    std::vector<Piece> pieces = {{whole.first, whole.first}};
    for (size_t at = whole.first; at < whole.end; ++at) {
      const Node& node = graph_.nodes[at];
      const bool is_stepped = node.loop != absent && !graph_.loops[node.loop].is_counted;
      if (at > whole.first && (is_stepped || pieces.back().is_stepped_loop ||
                               std::ranges::any_of(read_on_host(node), [&](int value) {
                                 return made.contains(value);
                               }))) {
        pieces.push_back({at, at});
        made.clear();
      }
      if (!node.is_fixed) made.insert(node.outputs.begin(), node.outputs.end());
      pieces.back().is_stepped_loop = is_stepped;
      ++pieces.back().end;
    }
    for (Piece& piece : pieces) find_ends(piece);
    return pieces;
  }

 private:
  void find_ends(Piece& piece) const {
    std::set<int> needed, on_host, made, spent;
    for (size_t at = piece.first; at < piece.end; ++at) {
      const Node& node = graph_.nodes[at];
      for (const int value : node.needs()) needed.insert(value);
      for (const int value : read_on_host(node)) on_host.insert(value);
      made.insert(node.outputs.begin(), node.outputs.end());
      spent.insert(node.last_uses.begin(), node.last_uses.end());
    }
    made.erase(absent);
    for (const int value : needed) {
      if (made.contains(value) || is_constant_[value]) continue;
      const bool is_read = on_host.contains(value) || graph_.values[value].is_fixed;
      (is_read ? piece.host_inputs : piece.inputs).push_back(value);
      if (spent.contains(value)) piece.spent.push_back(value);
      piece.has_sequences |= graph_.values[value].is_sequence;
    }
    for (const int value : made) {
      if (!spent.contains(value)) piece.outputs.push_back(value);
      piece.has_sequences |= graph_.values[value].is_sequence;
    }
  }

  const Graph& graph_;
  std::vector<bool> is_constant_;
};

}  // namespace

std::vector<int> read_on_host(const Node& node) {
  std::vector<int> values;
  for (const Condition& condition : node.conditions) values.push_back(condition.value);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] != absent && role_of(node.roles, i) == Role::host)
      values.push_back(node.inputs[i]);
  }
  return values;
}

void cut_into_pieces(Graph& graph) {
  const Cutter cutter(graph);
  graph.pieces = cutter.pieces_of(graph.pieces[0]);
  for (Loop& loop : graph.loops) loop.pieces = cutter.pieces_of(loop.pieces[0]);
}

}  // namespace ferry::onnx
