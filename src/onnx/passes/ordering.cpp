// Which nodes run, in what order, and for how long their values are kept.

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "base/format.hpp"
#include "onnx/graph.hpp"

namespace ferry::onnx {
namespace {

void bypass_identities(Graph& graph) {
  std::vector<int> origin(graph.values.size());
  std::iota(origin.begin(), origin.end(), 0);
  for (Node& node : graph.nodes) {
    for (int& input : node.inputs) input = input == absent ? absent : origin[input];
    for (Condition& condition : node.conditions) condition.value = origin[condition.value];
    if (node.type == "Identity" && node.inputs.size() == 1 && node.outputs.size() == 1 &&
        node.inputs[0] != absent && node.outputs[0] != absent) {
      origin[node.outputs[0]] = node.inputs[0];
    }
  }
  for (int& output : graph.outputs) output = origin[output];
}

bool gives_any(const Node& node, const std::vector<bool>& is_used) {
  return std::ranges::any_of(node.outputs,
                             [&](int output) { return output != absent && is_used[output]; });
}

/// A loop's body leaves alone what it did not make, which its next step needs again.
void mark_last_uses(std::span<Node> nodes, const std::vector<int>& results, const Loop* loop) {
  std::unordered_set<int> own, needed_later(results.begin(), results.end());
  for (const Node& node : nodes) own.insert(node.outputs.begin(), node.outputs.end());
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    std::vector<int> values = node->needs();
    values.insert(values.end(), node->outputs.begin(), node->outputs.end());
    for (const int value : values) {
      if (value != absent && (loop == nullptr || own.contains(value)) &&
          needed_later.insert(value).second) {
        node->last_uses.push_back(value);
      }
    }
  }
}

}  // namespace

bool Node::is_one_of(std::initializer_list<std::string_view> types) const {
  return std::ranges::find(types, type) != types.end();
}

std::vector<int> Node::needs() const {
  std::vector<int> all = inputs;
  std::erase(all, absent);
  for (const Condition& condition : conditions) all.push_back(condition.value);
  return all;
}

std::vector<int> producers_of(const Graph& graph) {
  std::vector<int> producers(graph.values.size(), absent);
  for (size_t number = 0; number < graph.nodes.size(); ++number) {
    for (const int output : graph.nodes[number].outputs) {
      if (output != absent) producers[output] = static_cast<int>(number);
    }
  }
  return producers;
}

// A walk in depth, with a stack of its own since a chain of nodes may be very long.
void sort_nodes(Graph& graph) {
  enum class Mark { unseen, open, done };
  struct Visit {
    int node;
    std::vector<int> needs;
  };
  const std::vector<int> producers = producers_of(graph);
  std::vector<Mark> marks(graph.nodes.size(), Mark::unseen);
  std::vector<Visit> stack;
  const auto visit = [&](int node) {
    if (node == absent || marks[node] == Mark::done) return;
    if (marks[node] == Mark::open) {
      throw Malformed(fmt::format("its graph has a cycle: node \"{}\" depends on its own output",
                                  graph.nodes[node].name));
    }
    marks[node] = Mark::open;
    stack.push_back({node, graph.nodes[node].needs()});
  };
  std::vector<Node> sorted;
  for (int root = 0; root < std::ssize(graph.nodes); ++root) {
    for (visit(root); !stack.empty();) {
      if (Visit& top = stack.back(); top.needs.empty()) {
        marks[top.node] = Mark::done;
        sorted.push_back(std::move(graph.nodes[top.node]));
        stack.pop_back();
      } else {
        const int value = top.needs.back();
        top.needs.pop_back();
        visit(producers[value]);
      }
    }
  }
  graph.nodes = std::move(sorted);
}

std::vector<bool> used_values(const Graph& graph) {
  std::vector<bool> is_used(graph.values.size());
  for (const int output : graph.outputs) is_used[output] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!gives_any(*node, is_used)) continue;
    for (const int value : node->needs()) is_used[value] = true;
  }
  return is_used;
}

void prune(Graph& graph) {
  bypass_identities(graph);
  const std::vector<bool> is_used = used_values(graph);
  std::erase_if(graph.nodes, [&](const Node& node) { return !gives_any(node, is_used); });
}

void drop_unused_inputs(Graph& graph) {
  const std::vector<bool> is_used = used_values(graph);
  std::erase_if(graph.inputs, [&](int input) { return !is_used[input]; });
  std::erase_if(graph.optional_inputs, [&](int input) { return !is_used[input]; });
}

void mark_last_uses(Graph& graph) {
  const auto nodes_of = [&](const Piece& whole) {
    return std::span(graph.nodes).subspan(whole.first, whole.end - whole.first);
  };
  mark_last_uses(nodes_of(graph.pieces[0]), graph.outputs, nullptr);
  for (const Loop& loop : graph.loops)
    mark_last_uses(nodes_of(loop.pieces[0]), loop.body_outputs, &loop);
}

}  // namespace ferry::onnx
