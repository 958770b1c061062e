#include "ir/graph.hpp"

namespace ferry::core {

int Graph::add_source(const Operand& operand, bool is_argument) {
  sources_.push_back(static_cast<int>(nodes_.size()));
  nodes_.push_back({.result = operand, .is_argument = is_argument});
  return sources_.back();
}

int Graph::add(const Primitive& primitive, std::vector<int> inputs, const Operand& result) {
  const auto [place, is_new] =
      known_.emplace(Key().add(primitive, inputs).bytes(), static_cast<int>(nodes_.size()));
  if (is_new) nodes_.push_back({primitive, std::move(inputs), result});
  return place->second;
}

int Graph::add_alias(int node) {
  const Operand result = nodes_[node].result;
  nodes_.push_back({Reshape{result.shape()}, {node}, result});
  return static_cast<int>(nodes_.size()) - 1;
}

}  // namespace ferry::core
