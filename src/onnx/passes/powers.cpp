// Exporters spell a norm, a distance or a deviation as the root of a sum of powers. The powers need
// not fit a half, and at 0 the chain rule multiplies infinity by 0 where PyTorch has the slope 0.

#include <algorithm>

#include "onnx/lowering.hpp"
#include "onnx/passes/precision.hpp"
#include "onnx/passes/uses.hpp"

namespace ferry::onnx {
namespace {

bool squares(const Graph& graph, const Node& node) {
  if (node.type != "Pow") {
    return node.type == "ReduceSumSquare" ||
           (node.type == "Mul" && node.inputs[0] == node.inputs[1]);
  }
  const Value& exponent = graph.values[node.inputs[1]];
  return exponent.is_fixed && exponent.tensor.has_value() && exponent.tensor.elements() == 1 &&
         exponent.tensor.item<double>() >= 2;
}

/// For each value, whether it is made by a node that `starts`, or is a sum or a multiple of such.
template <class Starts>
std::vector<bool> sums_of(const Graph& graph, bool passes_products, const Starts& starts) {
  std::vector<bool> marks(graph.values.size());
  for (const Node& node : graph.nodes) {
    const bool passes =
        passes_elements_on(node) || (passes_products && kind_of(node) == Kind::product) ||
        node.is_one_of({"Add", "AveragePool", "Clip", "Div", "GlobalAveragePool", "Max", "Mul",
                        "ReduceMean", "ReduceSum", "Relu", "Sub", "Sum"});
    const auto is_marked = [&](int input) { return input != absent && marks[input]; };
    const bool is_sum = starts(node) || (passes && std::ranges::any_of(node.inputs, is_marked));
    for (const int output : node.outputs) {
      if (output != absent) marks[output] = is_sum;
    }
  }
  return marks;
}

}  // namespace

void guard_roots(Graph& graph) {
  const std::vector<bool> is_power = sums_of(graph, true, [&](const Node& node) {
    return squares(graph, node) || node.is_one_of({"Abs", "Pow", "ReduceL1"});
  });
  for (Node& node : graph.nodes) {
    if (node.type == "Sqrt" && is_power[node.inputs[0]]) {
      node.lowering = [](const Call& call) { return root_of_powers(call[0], 2).to(call.dtype(0)); };
    } else if (node.type == "Pow" && is_power[node.inputs[0]]) {
      node.lowering = [plain = node.lowering](const Call& call) -> Results {
        const double exponent = call.number(1).value_or(1);
        const bool is_root = exponent > 0 && exponent < 1 && is_floating(call.dtype(0)) &&
                             call.shape(1).rank() <= call.shape(0).rank();
        return is_root ? root_of_powers(call[0], 1 / exponent) : plain(call);
      };
    }
  }
}

void mark_products_of_squares(Graph& graph) {
  const std::vector<bool> is_square =
      sums_of(graph, false, [&](const Node& node) { return squares(graph, node); });
  for (Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (is_factor(node, i) && is_square[node.inputs[i]]) node.is_precise = true;
    }
  }
}

}  // namespace ferry::onnx
