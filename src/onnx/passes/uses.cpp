#include "onnx/passes/uses.hpp"

#include <algorithm>

#include "onnx/passes/precision.hpp"

namespace ferry::onnx {
namespace {

bool casts_to_whole(const Node& node) { return node.cast_to && !is_floating(*node.cast_to); }

class Survey {
 public:
  explicit Survey(const Graph& graph)
      : graph_(graph),
        producers_(producers_of(graph)),
        uses_(graph.values.size()),
        must_not_be_zero_(graph.values.size()) {}

  std::vector<Uses> run() {
    for (const int output : graph_.outputs) uses_[output].as_number = true;
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      note_roles(*node);
      passes_elements_on(*node) ? pass_back(*node) : note_arithmetic(*node);
    }
    return std::move(uses_);
  }

 private:
  /// All that a size follows from is needed on the host, unless an input is among it.
  void note_roles(const Node& node) {
    const bool feeds_host = node.is_fixed && std::ranges::any_of(node.outputs, [&](int output) {
                              return output != absent && uses_[output].on_host;
                            });
    for_each_input(node, [&](int input, Role role) {
      uses_[input].in_weight_role |= role == Role::weight;
      uses_[input].as_statistic |= role == Role::statistic;
      uses_[input].as_codes |= role == Role::quantised;
      uses_[input].on_host |= role == Role::host || (feeds_host && role != Role::outline);
    });
    if (node.is_one_of({"Conv", "ConvTranspose", "com.microsoft.FusedConv"}))
      uses_[node.inputs[1]].as_kernel = true;
  }

  void pass_back(const Node& node) {
    for (const int output : node.outputs) {
      if (output == absent) continue;
      const Uses later = uses_[output];
      for_each_input(node, [&](int input, Role role) {
        if (role != Role::data) return;
        for (bool Uses::*use :
             {&Uses::as_number, &Uses::as_weight, &Uses::as_bias, &Uses::as_lone_bias,
              &Uses::as_table, &Uses::as_codes, &Uses::as_epsilon, &Uses::needs_f32}) {
          uses_[input].*use |= later.*use;
        }
        must_not_be_zero_[input] = must_not_be_zero_[input] || must_not_be_zero_[output];
      });
    }
  }

  void note_arithmetic(const Node& node) {
    if (casts_to_whole(node) || node.is_one_of({"Equal", "Greater", "GreaterOrEqual", "IsInf",
                                                "IsNaN", "Less", "LessOrEqual"})) {
      return;
    }
    const bool needs_f32 =
        node.is_precise ||
        node.is_one_of({"BatchNormalization", "GroupNormalization", "InstanceNormalization"});
    for_each_input(node, [&](int input, Role role) {
      uses_[input].as_number |= role != Role::outline;
      uses_[input].as_weight |= role == Role::weight && node.type != "Add";
      uses_[input].needs_f32 |= needs_f32;
    });
    if (node.type == "Gather") uses_[node.inputs[0]].as_table = true;
    if (node.type == "Gather") uses_[node.inputs[0]].as_codes |= uses_[node.outputs[0]].as_codes;
    if (node.is_one_of({"Log", "Pow", "Reciprocal", "Sqrt"}))
      must_not_be_zero_[node.inputs[0]] = true;
    if (node.type == "Div") must_not_be_zero_[node.inputs[1]] = true;
    if (node.type != "Add") return;
    for (const int side : {0, 1}) {
      Uses& addend = uses_[node.inputs[side]];
      const int other = node.inputs[1 - side];
      addend.as_bias |= is_layer_output(other);
      addend.as_lone_bias |=
          is_layer_output(other) && may_have_one_output(graph_.nodes[producers_[other]]);
      addend.as_epsilon |= must_not_be_zero_[node.outputs[0]];
    }
  }

  bool may_have_one_output(const Node& layer) const {
    if (layer.inputs.size() != 2) return false;
    const Tensor& weight = graph_.values[layer.inputs[1]].tensor;
    if (!weight.has_value() || weight.rank() < 2) return true;
    if (layer.type == "Conv") return weight.size(0) == 1;
    return weight.size(1) == 1 || (layer.type != "MatMul" && weight.size(0) == 1);
  }

  bool is_layer_output(int value) const {
    if (producers_[value] == absent) return false;
    const Node& node = graph_.nodes[producers_[value]];
    return kind_of(node) == Kind::product && !node.is_precise &&
           std::ranges::any_of(node.inputs, [&](int input) {
             return input != absent && graph_.values[input].is_fixed;
           });
  }

  const Graph& graph_;
  std::vector<int> producers_;
  std::vector<Uses> uses_;
  std::vector<bool> must_not_be_zero_;
};

}  // namespace

bool passes_elements_on(const Node& node) {
  return kind_of(node) == Kind::view ||
         (node.is_one_of({"Cast", "CastLike", "Slice", "Unpack"}) && !casts_to_whole(node));
}

std::vector<Uses> uses_of(const Graph& graph) { return Survey(graph).run(); }

}  // namespace ferry::onnx
