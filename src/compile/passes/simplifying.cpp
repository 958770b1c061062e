#include "compile/passes/simplifying.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/lists.hpp"

namespace ferry::core {
namespace {

/// Makes a constant of the node's Map one more input, which is that source.
void read_from(Node& node, int instruction, int source) {
  const Map& map = *node.as<Map>();
  Expr expr = *map.expr;
  Instruction& leaf = expr.code[instruction];
  const DType dtype = leaf.dtype;
  // A constant is held as kernels hold values, so that of a half is not rounded to it yet.
  leaf = {ScalarOp::input, compute_type(dtype), {}, std::ssize(node.inputs)};
  if (expr.results[0] == instruction && leaf.dtype != dtype) {
    expr.results[0] = static_cast<int>(expr.code.size());
    expr.code.push_back({ScalarOp::cast, dtype, {instruction}});
  }
  node.primitive = Primitive(Map{std::make_shared<Expr>(std::move(expr)), map.order});
  node.inputs.push_back(source);
}

}  // namespace

void Lifted::add_differences(int node, const Expr& a, const Expr& b) {
  for (int instruction = 0; &a != &b && instruction < std::ssize(a.code); ++instruction) {
    if (a.code[instruction].payload != b.code[instruction].payload)
      numbers.insert({node, instruction});
  }
}

bool Lifted::add(const Lifted& more) {
  const size_t before = numbers.size() + tensors.size();
  numbers.insert(more.numbers.begin(), more.numbers.end());
  tensors.insert(more.tensors.begin(), more.tensors.end());
  return numbers.size() + tensors.size() > before;
}

bool Lifted::includes(const Lifted& other) const {
  return std::ranges::includes(numbers, other.numbers) &&
         std::ranges::includes(tensors, other.tensors);
}

SimplifiedGraph::SimplifiedGraph(const Graph& traced, const Lifted& lifted) {
  const auto add = [&](Node node, int origin) {
    origins.push_back(origin);
    return graph.add(std::move(node));
  };
  std::vector<int> places, numbers;
  std::unordered_map<std::string, int> known, iotas;
  auto constant = lifted.numbers.begin();
  for (Node node : traced.nodes()) {
    const auto origin = static_cast<int>(places.size());
    for (int& input : node.inputs) input = places[input];
    const auto note_place = [&](int first, int own) {
      places.push_back(first);
      if (first != own) twins.emplace_back(origins[first], origin);
    };
    if (!node.primitive) {
      if (lifted.tensors.contains(static_cast<int>(sources.size())))
        node.kind = SourceKind::argument;
      // Each layer counts its own positions, and what it makes of them is then the same as well.
      const auto own = static_cast<int>(origins.size());
      note_place(node.result.is_iota && node.kind == SourceKind::captured
                     ? iotas.emplace(Key().add(node.result).bytes(), own).first->second
                     : own,
                 own);
      sources.push_back(add(std::move(node), origin));
      continue;
    }
    for (; constant != lifted.numbers.end() && constant->node == origin; ++constant) {
      const DType dtype = node.as<Map>()->expr->code[constant->instruction].dtype;
      numbers.push_back(add({.result = {compute_type(dtype)}, .kind = SourceKind::number}, -1));
      read_from(node, constant->instruction, numbers.back());
    }
    const auto next = static_cast<int>(origins.size());
    const int first =
        node.is_alias
            ? next
            : known.emplace(Key().add(*node.primitive, node.inputs).bytes(), next).first->second;
    note_place(first, next);
    if (first == next) add(std::move(node), origin);
  }
  extend(sources, numbers);
  for (GraphOutput output : traced.outputs()) {
    output.node = places[output.node];
    if (output.overwrites) output.overwrites = places[*output.overwrites];
    graph.add_output(output);
  }
}

}  // namespace ferry::core
