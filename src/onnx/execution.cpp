#include <algorithm>

#include "base/format.hpp"
#include "onnx/graph.hpp"

namespace ferry::onnx {
namespace {

class Execution {
 public:
  Execution(const Graph& graph, std::vector<Tensor> values, const Device& device)
      : graph_(graph), values_(std::move(values)), device_(device) {}

  std::vector<Tensor> outputs() {
    for (const Node& node : graph_.nodes) {
      try {
        if (is_reached(node)) run(node);
      } catch (const ShapeError& error) {
        throw ShapeError(fmt::format("ONNX node \"{}\" ({}, opset {}): {}", node.name, node.type,
                                     graph_.opset, error.what()));
      }
      for (const int value : node.last_uses) values_[value] = {};
    }
    std::vector<Tensor> results;
    results.reserve(graph_.outputs.size());
    for (const int output : graph_.outputs) results.push_back(input(output).tensor.to(device_));
    return results;
  }

 private:
  Call::Input input(int number) const {
    if (number == absent) return {{}, true};
    const Value& value = graph_.values[number];
    return {values_[number].has_value() ? values_[number] : value.tensor, value.is_fixed};
  }

  bool is_reached(const Node& node) const {
    return std::ranges::all_of(node.conditions, [&](const Condition& condition) {
      return (Call({input(condition.value)}, 0, device_).integer(0) != 0) == condition.wanted;
    });
  }

  void run(const Node& node) {
    std::vector<Call::Input> inputs;
    inputs.reserve(node.inputs.size());
    for (const int number : node.inputs) {
      Call::Input& given = inputs.emplace_back(input(number));
      // A node on the host wants only the outline of what is elsewhere, or is being traced.
      if (node.is_fixed && !given.is_fixed)
        given.tensor = zeros(given.tensor.shape(), given.tensor.dtype());
    }
    const Call call(std::move(inputs), node.outputs.size(), node.is_fixed ? Device() : device_);
    const std::vector<Tensor> results = node.lowering(call).tensors;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == absent) continue;
      if (i >= results.size()) {
        throw ShapeError(
            fmt::format("expected {} outputs, found {}.", results.size(), node.outputs.size()));
      }
      values_[node.outputs[i]] = call.placed(results[i]);
    }
  }

  const Graph& graph_;
  std::vector<Tensor> values_;
  Device device_;
};

}  // namespace

std::vector<Tensor> execute(const Graph& graph, std::vector<Tensor> values, const Device& device) {
  return Execution(graph, std::move(values), device).outputs();
}

}  // namespace ferry::onnx
