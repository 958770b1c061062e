#pragma once

#include "onnx/graph.hpp"

namespace ferry::onnx {

/// What a graph does with a value, itself or through views of it.
struct Uses {
  bool on_host = false;       ///< A size or a branch follows from it.
  bool as_number = false;     ///< It is more than compared, or cast to an integer or boolean.
  bool as_weight = false;     ///< Of a product, a norm or the like.
  bool as_bias = false;       ///< Added to the output of a layer with weights.
  bool as_lone_bias = false;  ///< The same, of a layer that may have one output and has no other.
  bool as_table = false;      ///< Its rows are looked up.
  bool as_codes = false;      ///< It is dequantised, or multiplied as quantised integers.
  bool as_epsilon =
      false;               ///< Added to what is then a divisor, or has its root or logarithm taken.
  bool needs_f32 = false;  ///< As a weight, in a precise product or a norm over channels.
  // These three are of the value itself, and not of its views.
  bool as_kernel = false;
  bool as_statistic = false;
  bool in_weight_role = false;
};

/// For each value. Those that hold or store a tensor must be marked as fixed, with all that
/// follows.
std::vector<Uses> uses_of(const Graph& graph);

/// Does the node only rearrange, cut or convert its inputs' elements?
bool passes_elements_on(const Node& node);

/// Calls `f` with each input that the node has, and its role.
template <class F>
void for_each_input(const Node& node, const F& f) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] != absent) f(node.inputs[i], role_of(node.roles, i));
  }
}

}  // namespace ferry::onnx
