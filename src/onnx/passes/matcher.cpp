#include "onnx/passes/matcher.hpp"

#include <cmath>

#include "base/lists.hpp"

namespace ferry::onnx {

Matcher::Matcher(const Graph& graph)
    : graph_(graph),
      producers_(producers_of(graph)),
      users_(graph.values.size()),
      is_param_(graph.values.size()) {
  for (const Node& node : graph.nodes) {
    for (const int value : node.needs()) ++users_[value];
  }
  for (const int output : graph.outputs) ++users_[output];
  for (const Cell& param : graph.params) is_param_[param.value] = true;
}

Matches Matcher::matches(const Pattern& pattern, int value, Match match) const {
  if (value == absent) return {};
  if (!pattern.name.empty() && match.emplace(pattern.name, value).first->second != value) {
    return {};
  }
  switch (pattern.kind) {
    case Pattern::Kind::any: return {match};
    case Pattern::Kind::fixed: return graph_.values[value].is_fixed ? Matches{match} : Matches{};
    case Pattern::Kind::number: return is(value, pattern.number) ? Matches{match} : Matches{};
    case Pattern::Kind::node: return node_matches(pattern, value, match);
    case Pattern::Kind::either: break;
  }
  Matches all;
  for (const Pattern& option : pattern.parts) core::extend(all, matches(option, value, match));
  return all;
}

std::optional<double> Matcher::scalar(int value) const {
  const Tensor& tensor = graph_.values[value].tensor;
  if (!graph_.values[value].is_fixed || graph_.values[value].is_overridable ||
      !tensor.has_value() || tensor.rank() > 0)
    return {};
  return tensor.item<double>();
}

std::optional<int64_t> Matcher::reduced_axis(int value) const {
  const Node& node = producer(value);
  if (attribute(value, "keepdims", 1) == 0) return {};
  if (node.inputs.size() == 1) {
    const AttributeProto* axes = node.proto->attribute("axes");
    return axes && axes->integers.size() == 1 ? std::optional(axes->integers[0]) : std::nullopt;
  }
  const Tensor& axes = graph_.values[node.inputs[1]].tensor;
  if (!axes.has_value() || axes.elements() != 1 || graph_.values[node.inputs[1]].is_overridable)
    return {};
  return axes.item<int64_t>();
}

int64_t Matcher::attribute(int value, std::string_view name, int64_t otherwise) const {
  const AttributeProto* found = producer(value).proto->attribute(name);
  return found != nullptr ? found->integers[0] : otherwise;
}

bool Matcher::is(int value, double wanted) const {
  const std::optional<double> found = scalar(value);
  if (!found || !is_floating(graph_.values[value].tensor.dtype())) return false;
  const double stored = full({}, wanted, graph_.values[value].tensor.dtype()).item<double>();
  return std::abs(*found - stored) <= 0x1p-23 * wanted;
}

Matches Matcher::node_matches(const Pattern& pattern, int value, const Match& match) const {
  if (producers_[value] == absent) return {};
  const Node& node = producer(value);
  if (node.type != pattern.type || node.inputs.size() != pattern.parts.size()) return {};
  Matches all = input_matches(pattern, node.inputs, match);
  if (node.type == "Add" || node.type == "Mul") {
    core::extend(all, input_matches(pattern, {node.inputs[1], node.inputs[0]}, match));
  }
  return all;
}

Matches Matcher::input_matches(const Pattern& pattern, const std::vector<int>& inputs,
                               const Match& match) const {
  Matches so_far = {match};
  for (size_t i = 0; i < inputs.size(); ++i) {
    Matches extended;
    for (const Match& each : so_far)
      core::extend(extended, matches(pattern.parts[i], inputs[i], each));
    so_far = std::move(extended);
  }
  return so_far;
}

}  // namespace ferry::onnx
