// PyTorch gives a norm, a distance or a deviation the slope 0 where it is 0. Exporters spell them
// as the root of a sum of powers, where the chain rule multiplies infinity by 0.

#include <algorithm>

#include "onnx/lowering.hpp"
#include "onnx/uses.hpp"

namespace ferry::onnx {

void guard_roots(Graph& graph) {
  std::vector<bool> is_power(graph.values.size());
  for (Node& node : graph.nodes) {
    const bool has_power = std::ranges::any_of(
        node.inputs, [&](int input) { return input != absent && is_power[input]; });
    if (has_power && node.type == "Sqrt") {
      node.lowering = [](const Call& call) { return root_of_powers(call[0], 2).to(call.dtype(0)); };
    } else if (node.type == "Pow" && is_power[node.inputs[0]]) {
      node.lowering = [plain = node.lowering](const Call& call) -> Results {
        const double exponent = call.number(1).value_or(1);
        const bool is_root = exponent > 0 && exponent < 1 && is_floating(call.dtype(0)) &&
                             call.shape(1).rank() <= call.shape(0).rank();
        return is_root ? root_of_powers(call[0], 1 / exponent) : plain(call);
      };
    }
    const bool makes_power = node.is_one_of({"Abs", "Pow", "ReduceL1", "ReduceSumSquare"}) ||
                             (node.type == "Mul" && node.inputs[0] == node.inputs[1]);
    const bool keeps_power =
        passes_elements_on(node) ||
        node.is_one_of({"Add", "AveragePool", "Clip", "Div", "GlobalAveragePool", "Max", "Mul",
                        "ReduceMean", "ReduceSum", "Relu", "Sub", "Sum"});
    for (const int output : node.outputs) {
      if (output != absent) is_power[output] = makes_power || (keeps_power && has_power);
    }
  }
}

}  // namespace ferry::onnx
