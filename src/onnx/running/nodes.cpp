#include <algorithm>

#include "base/format.hpp"
#include "ferry/autocast.hpp"
#include "onnx/running/execution.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/diagnostics/layer_scope.hpp"

namespace ferry::onnx {

Execution::Execution(const Graph& graph, std::vector<Tensor> values,
                     std::vector<const TensorCell*> cells, const Device& device)
    : graph_(graph),
      values_(std::move(values)),
      cells_(std::move(cells)),
      device_(device),
      precision_(graph, values_) {
  const auto is_overridden = [&](int value) {
    return values_[value].has_value() && cells_[value] == nullptr;
  };
  // A loop's body may have other sizes at each step.
  if (graph.can_compile && Tape::any_is_active() && graph.loops.empty() &&
      std::ranges::none_of(graph.optional_inputs, is_overridden)) {
    recall_fixed_values();
  }
}

std::vector<Tensor> Execution::outputs() {
  const Autocast precision_decides(DType::f32);
  for (const Piece& piece : graph_.pieces) run_piece(piece);
  std::vector<Tensor> results;
  results.reserve(graph_.outputs.size());
  for (size_t i = 0; i < graph_.outputs.size(); ++i) {
    note_if_fixed(graph_.outputs[i], false);
    results.push_back(precision_.as_output(i, input(graph_.outputs[i]).tensor).to(device_));
  }
  if (noted_) graph_.fixed->keep(*std::move(noted_));
  return results;
}

void Execution::run_nodes(size_t first, size_t end) {
  for (const Node& node : std::span(graph_.nodes).subspan(first, end - first)) {
    const LayerScope scope(&node.name);
    try {
      if (!(node.is_fixed && recalled_) && is_reached(node))
        node.loop != absent ? run_loop(node) : run(node);
    } catch (const ShapeError& error) {
      throw ShapeError(fmt::format("ONNX node \"{}\" ({}, opset {}): {}", node.name, node.type,
                                   graph_.opset, error.what()));
    }
    for (const int value : node.last_uses) forget(value);
  }
}

Call::Input Execution::input(int number) const {
  if (number == absent) return {{}, true};
  const Value& value = graph_.values[number];
  if (value.is_sequence && sequences_.contains(number))
    return {.tensor = {}, .is_fixed = false, .sequence = sequences_.at(number)};
  return {values_[number].has_value() ? values_[number] : value.tensor, value.is_fixed,
          precision_.declared_half(number)};
}

void Execution::assign(int number, const Call::Input& value) {
  values_[number] = value.tensor;
  if (value.sequence) sequences_.insert_or_assign(number, *value.sequence);
  if (value.tensor.has_value())
    precision_.restore(number, value.tensor.dtype(), value.declared_half);
}

void Execution::forget(int number) {
  values_[number] = {};
  if (graph_.values[number].is_sequence) sequences_.erase(number);
}

bool Execution::is_reached(const Node& node) {
  return std::ranges::all_of(node.conditions, [&](const Condition& condition) {
    if (!node.is_fixed) note_if_fixed(condition.value, false);
    return (Call({input(condition.value)}, 0, device_).integer(0) != 0) == condition.wanted;
  });
}

void Execution::run(const Node& node) {
  std::vector<Call::Input> inputs;
  inputs.reserve(node.inputs.size());
  for (const int number : node.inputs) {
    const Role role = role_of(node.roles, inputs.size());
    Call::Input& given = inputs.emplace_back(input(number));
    if (!node.is_fixed) {
      note_if_fixed(number, role != Role::host && role != Role::outline);
      given.on_device = copy_on_device(number);
    }
    // A node on the host wants only the outline of what is elsewhere, or is being traced.
    if (node.is_fixed && !given.is_fixed && !given.sequence)
      given.tensor = zeros(given.tensor.shape(), given.tensor.dtype());
  }
  const std::optional<DType> half = precision_.prepare(node, inputs);
  const int first = node.outputs[0];
  const Call call(std::move(inputs), node.outputs.size(), node.is_fixed ? Device() : device_,
                  first != absent && graph_.values[first].is_rounded);
  const Results results = node.lowering(call);
  if (results.sequence) return void(sequences_.insert_or_assign(first, *results.sequence));
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == absent) continue;
    if (i >= results.tensors.size()) {
      throw ShapeError(fmt::format("expected {} outputs, found {}.", results.tensors.size(),
                                   node.outputs.size()));
    }
    values_[node.outputs[i]] = precision_.kept(node, i, call.placed(results.tensors[i]), half);
  }
}

std::vector<Tensor> execute(const Graph& graph, std::vector<Tensor> values,
                            std::vector<const TensorCell*> cells, const Device& device) {
  return Execution(graph, std::move(values), std::move(cells), device).outputs();
}

}  // namespace ferry::onnx
