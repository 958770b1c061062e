#include <algorithm>

#include "base/format.hpp"
#include "base/key.hpp"
#include "ferry/autocast.hpp"
#include "onnx/passes/precision.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/diagnostics/layer_scope.hpp"

namespace ferry::onnx {
namespace {

class Execution {
 public:
  Execution(const Graph& graph, std::vector<Tensor> values, const Device& device)
      : graph_(graph), values_(std::move(values)), device_(device), precision_(graph, values_) {
    if (graph.can_compile && Tape::any_is_active()) recall_fixed_values();
  }

  std::vector<Tensor> outputs() {
    const Autocast precision_decides(DType::f32);
    for (const Piece& piece : graph_.pieces) run_compiled(piece);
    std::vector<Tensor> results;
    results.reserve(graph_.outputs.size());
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      note_if_fixed(graph_.outputs[i], false);
      results.push_back(precision_.as_output(i, input(graph_.outputs[i]).tensor).to(device_));
    }
    if (noted_) graph_.fixed->keep(*std::move(noted_));
    return results;
  }

 private:
  void recall_fixed_values() {
    core::Key key;
    key.add(static_cast<const void*>(&Internals::backend(device_)), Autocast::current());
    for (const Tensor& value : values_) {
      if (value.has_value()) key.add(value.shape(), value.dtype());
    }
    recalled_ = graph_.fixed->find(key.bytes());
    if (!recalled_) {
      noted_ = FixedValues{key.bytes()};
      return;
    }
    for (const auto& [number, one] : recalled_->by_number) {
      values_[number] = one.on_host;
      precision_.restore(number, one.on_host.dtype(), one.declared_half);
    }
  }

  void note_if_fixed(int number, bool is_data) {
    if (!noted_ || number == absent || !graph_.values[number].is_fixed) return;
    const Call::Input given = input(number);
    if (!given.tensor.has_value()) return;  // It is in a branch that was not taken.
    FixedValues::One& one =
        noted_->by_number.try_emplace(number, FixedValues::One{given.tensor, given.declared_half})
            .first->second;
    if (is_data && given.tensor.elements() > 1 && !one.on_device.has_value())
      one.on_device = given.tensor.to(device_);
    const auto is_traced = [](const Tensor& x) {
      return x.has_value() && Internals::data(x).is_traced();
    };
    if (is_traced(one.on_host) || is_traced(one.on_device)) noted_.reset();
  }

  Tensor copy_on_device(int number) const {
    const FixedValues* known = noted_ ? &*noted_ : recalled_.get();
    if (known == nullptr) return {};
    const auto found = known->by_number.find(number);
    return found == known->by_number.end() ? Tensor() : found->second.on_device;
  }

  void run_nodes(size_t first, size_t end) {
    for (const Node& node : std::span(graph_.nodes).subspan(first, end - first)) {
      const LayerScope scope(&node.name);
      try {
        if (!(node.is_fixed && recalled_) && is_reached(node)) run(node);
      } catch (const ShapeError& error) {
        throw ShapeError(fmt::format("ONNX node \"{}\" ({}, opset {}): {}", node.name, node.type,
                                     graph_.opset, error.what()));
      }
      for (const int value : node.last_uses) values_[value] = {};
    }
  }

  /// What it leaves among the values is its result.
  void run_compiled(const Piece& piece) {
    std::vector<Tensor> arguments;
    for (const int value : piece.arguments) arguments.push_back(values_[value]);
    const auto body = [&](const std::vector<Tensor>& given) {
      for (size_t i = 0; i < given.size(); ++i) values_[piece.arguments[i]] = given[i];
      run_nodes(piece.first, piece.end);
    };
    detail::InvocationOf<decltype(body), false, std::vector<Tensor>> invocation(body, arguments);
    piece.plans.call(invocation, false);
  }

  Call::Input input(int number) const {
    if (number == absent) return {{}, true};
    const Value& value = graph_.values[number];
    return {values_[number].has_value() ? values_[number] : value.tensor, value.is_fixed,
            precision_.declared_half(number)};
  }

  bool is_reached(const Node& node) {
    return std::ranges::all_of(node.conditions, [&](const Condition& condition) {
      if (!node.is_fixed) note_if_fixed(condition.value, false);
      return (Call({input(condition.value)}, 0, device_).integer(0) != 0) == condition.wanted;
    });
  }

  void run(const Node& node) {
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
      if (node.is_fixed && !given.is_fixed)
        given.tensor = zeros(given.tensor.shape(), given.tensor.dtype());
    }
    const std::optional<DType> half = precision_.prepare(node, inputs);
    const int first = node.outputs[0];
    const Call call(std::move(inputs), node.outputs.size(), node.is_fixed ? Device() : device_,
                    first != absent && graph_.values[first].is_rounded);
    const std::vector<Tensor> results = node.lowering(call).tensors;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == absent) continue;
      if (i >= results.size()) {
        throw ShapeError(
            fmt::format("expected {} outputs, found {}.", results.size(), node.outputs.size()));
      }
      values_[node.outputs[i]] = precision_.kept(node, i, call.placed(results[i]), half);
    }
  }

  const Graph& graph_;
  std::vector<Tensor> values_;
  Device device_;
  Precision precision_;
  std::shared_ptr<const FixedValues> recalled_;  ///< With these, no fixed node runs.
  std::optional<FixedValues> noted_;
};

}  // namespace

std::vector<Tensor> execute(const Graph& graph, std::vector<Tensor> values, const Device& device) {
  return Execution(graph, std::move(values), device).outputs();
}

}  // namespace ferry::onnx
