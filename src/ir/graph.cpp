#include "ir/graph.hpp"

#include <algorithm>

#include "base/overloaded.hpp"

namespace ferry::core {
namespace {

bool have_one_structure(const Operand& a, const Operand& b) {
  const auto are_both_one_or_neither = [](int64_t x, int64_t y) { return (x == 1) == (y == 1); };
  return a.dtype == b.dtype && a.is_iota == b.is_iota &&
         std::ranges::equal(a.shape(), b.shape(), are_both_one_or_neither);
}

/// As far as the passes look into them. All else in a primitive counts as one of the sizes.
bool have_one_structure(const Primitive& a, const Primitive& b) {
  const auto other = [&]<class P>(const P&) -> const P& { return std::get<P>(b); };
  return a.index() == b.index() &&
         std::visit(
             Overloaded{
                 [&](const Map& op) {
                   return op.expr == other(op).expr || are_alike(*op.expr, *other(op).expr);
                 },
                 [&](const Reduce& op) { return op == other(op); },
                 [&](const Matmul& op) { return op == other(op); },
                 [&](const Convolution& op) { return op.is_wide == other(op).is_wide; },
                 [&](const Fold& op) { return op.gaps_are_ignored == other(op).gaps_are_ignored; },
                 [&](const Collective& op) { return op.finishes == other(op).finishes; },
                 [&](const Composite& op) { return op.plain_inputs == other(op).plain_inputs; },
                 [](const auto&) { return true; }},
             a);
}

bool are_wired_alike(const Node& a, const Node& b) {
  return a.inputs == b.inputs && a.kind == b.kind && a.is_alias == b.is_alias &&
         !a.primitive == !b.primitive;
}

}  // namespace

int Graph::add(Node node) {
  const auto number = static_cast<int>(nodes_.size());
  if (!node.primitive) sources_.push_back(number);
  nodes_.push_back(std::move(node));
  return number;
}

bool have_one_structure(const Graph& a, const Graph& b) {
  const auto nodes_match = [](const Node& x, const Node& y) {
    return are_wired_alike(x, y) && have_one_structure(x.result, y.result) &&
           (!x.primitive || have_one_structure(*x.primitive, *y.primitive));
  };
  const auto outputs_match = [](const GraphOutput& x, const GraphOutput& y) {
    return x.node == y.node && x.overwrites == y.overwrites;
  };
  return std::ranges::equal(a.outputs(), b.outputs(), outputs_match) &&
         std::ranges::equal(a.nodes(), b.nodes(), nodes_match);
}

bool are_alike(const Graph& a, const Graph& b) {
  const auto nodes_match = [](const Node& x, const Node& y) {
    if (!are_wired_alike(x, y) || x.result != y.result) return false;
    const Map *ours = x.as<Map>(), *theirs = y.as<Map>();
    if (ours == nullptr || theirs == nullptr) return x.primitive == y.primitive;
    return ours->order == theirs->order && are_alike(*ours->expr, *theirs->expr);
  };
  return a.outputs() == b.outputs() && std::ranges::equal(a.nodes(), b.nodes(), nodes_match);
}

std::vector<bool> needed_nodes(const Graph& graph, std::span<const int> wanted,
                               std::span<const int> given) {
  std::vector<bool> is_needed(graph.nodes().size()), is_given(graph.nodes().size());
  for (const int node : wanted) is_needed[node] = true;
  for (const int node : given) is_given[node] = true;
  for (size_t node = is_needed.size(); node-- > 0;) {
    if (!is_needed[node] || is_given[node]) continue;
    for (const int input : graph.nodes()[node].inputs) is_needed[input] = true;
  }
  return is_needed;
}

Graph subgraph(const Graph& graph, std::span<const int> given, size_t arguments,
               std::span<const GraphOutput> outputs) {
  std::vector<int> wanted;
  for (const GraphOutput& output : outputs) wanted.push_back(output.node);
  const std::vector<bool> is_needed = needed_nodes(graph, wanted, given);
  Graph part;
  std::vector<int> places(is_needed.size(), -1);
  for (const int node : given) {
    const bool is_argument = part.sources().size() < arguments;
    places[node] = part.add_source(graph.nodes()[node].result,
                                   is_argument ? SourceKind::argument : SourceKind::captured);
  }
  for (size_t number = 0; number < places.size(); ++number) {
    if (!is_needed[number] || places[number] >= 0) continue;
    Node node = graph.nodes()[number];
    for (int& input : node.inputs) input = places[input];
    places[number] = part.add(std::move(node));
  }
  for (const GraphOutput& output : outputs) part.add_output({places[output.node], output.layout});
  return part;
}

void append(Key& key, const Graph& graph) {
  key.add(graph.nodes().size(), graph.outputs().size());
  for (const Node& node : graph.nodes()) {
    key.add(!node.primitive, node.inputs, node.result, node.kind, node.is_alias);
    if (node.primitive) key.add(*node.primitive);
  }
  for (const GraphOutput& output : graph.outputs())
    key.add(output.node, output.layout, output.overwrites.value_or(-1));
}

}  // namespace ferry::core
