#include "onnx/passes/precision.hpp"

#include <algorithm>
#include <cctype>

#include "ferry/autocast.hpp"
#include "ir/expr.hpp"

namespace ferry::onnx {
namespace {

std::optional<DType> if_half(DType dtype) {
  return core::is_half(dtype) ? std::optional(dtype) : std::nullopt;
}

bool has_any(const std::vector<int>& values, const std::vector<bool>& marks) {
  return std::ranges::any_of(values, [&](int value) { return value != absent && marks[value]; });
}

void mark_all(const std::vector<int>& values, std::vector<bool>& marks) {
  for (const int value : values) {
    if (value != absent) marks[value] = true;
  }
}

/// For each value, whether a product lies before it. Such a value has been through rounding
/// already.
std::vector<bool> downstream_of_products(const Graph& graph) {
  std::vector<bool> marks(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (node.is_one_of({"Shape", "Size"})) continue;
    if (kind_of(node) == Kind::product || has_any(node.inputs, marks))
      mark_all(node.outputs, marks);
  }
  return marks;
}

bool is_outer_einsum(const Node& node) {
  if (node.type != "Einsum") return false;
  const std::string_view equation = node.proto->attribute("equation")->texts[0];
  const size_t arrow = equation.find("->");
  const std::string_view terms = equation.substr(0, arrow);
  return std::ranges::all_of(terms, [&](char label) {
    if (std::isalpha(static_cast<unsigned char>(label)) == 0) return true;
    return arrow == std::string_view::npos ? std::ranges::count(terms, label) == 1
                                           : equation.find(label, arrow) != std::string_view::npos;
  });
}

bool has_weights(const Graph& graph, const Node& node) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (is_factor(node, i) && graph.values[node.inputs[i]].is_stored_view) return true;
  }
  return false;
}

/// For each value, whether all that is done with it is to scale or shift it by stored numbers. A
/// layer that is spelled so has not reached its output yet.
std::vector<bool> unfinished_values(const Graph& graph) {
  std::vector<bool> marks(graph.values.size(), true);
  for (const int output : graph.outputs) marks[output] = false;
  for (const Node& node : graph.nodes) {
    const bool continues = node.is_one_of({"Add", "Sub", "Mul", "Div"}) &&
                           std::ranges::any_of(node.inputs, [&](int input) {
                             return graph.values[input].is_stored_view;
                           });
    for (const int input : node.inputs) {
      if (input != absent && !continues) marks[input] = false;
    }
  }
  return marks;
}

/// The narrowest dtype that a weight has been given since it was loaded.
std::optional<DType> cast_of(const Graph& graph, const std::vector<Tensor>& values) {
  std::optional<DType> narrowest;
  for (const Cell& param : graph.params) {
    const DType dtype = values[param.value].dtype();
    if (dtype == param.dtype || (param.needs_f32 && dtype == DType::f32)) continue;
    if (!narrowest || size_of(dtype) < size_of(*narrowest)) narrowest = dtype;
  }
  return narrowest;
}

}  // namespace

Kind kind_of(const Node& node) {
  if (node.is_one_of({"Attention", "Conv", "ConvTranspose", "Einsum", "GRU", "Gemm", "LSTM",
                      "MatMul", "RNN", "com.microsoft.Attention", "com.microsoft.FusedConv",
                      "com.microsoft.FusedGemm", "com.microsoft.FusedMatMul",
                      "com.microsoft.GroupQueryAttention", "com.microsoft.MatMulNBits",
                      "com.microsoft.MultiHeadAttention"})) {
    return Kind::product;
  }
  if (node.is_one_of({"Concat", "DepthToSpace", "Expand", "Flatten", "Pad", "Reshape",
                      "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"})) {
    return Kind::view;
  }
  const bool picks = node.is_one_of({"Cast",
                                     "CastLike",
                                     "Compress",
                                     "Dropout",
                                     "EyeLike",
                                     "Gather",
                                     "GatherElements",
                                     "GatherND",
                                     "GlobalMaxPool",
                                     "If",
                                     "MaxPool",
                                     "Neg",
                                     "Relu",
                                     "ReverseSequence",
                                     "Shape",
                                     "Size",
                                     "Slice",
                                     "TopK",
                                     "Trilu",
                                     "Where",
                                     "SequenceConstruct",
                                     "SequenceInsert",
                                     "SplitToSequence"});
  const bool is_layer =
      node.is_one_of({"AveragePool", "BatchNormalization", "GlobalAveragePool", "GridSample",
                      "GroupNormalization", "InstanceNormalization", "LayerNormalization", "Resize",
                      "Upsample", "com.microsoft.EmbedLayerNormalization"});
  return picks || is_layer ? Kind::own : Kind::arithmetic;
}

bool is_factor(const Node& node, size_t input) {
  if (kind_of(node) != Kind::product || node.inputs[input] == absent) return false;
  return node.type == "Einsum" || input < (node.is_one_of({"Attention", "GRU", "LSTM", "RNN",
                                                           "com.microsoft.GroupQueryAttention",
                                                           "com.microsoft.MultiHeadAttention"})
                                               ? 3
                                               : 2);
}

// An angle's sine depends on its last digits, which for a large position a half does not have. Only
// a first product counts: later ones are given rounded values in any case.
void mark_precise_products(Graph& graph) {
  const std::vector<bool> is_downstream = downstream_of_products(graph);
  std::vector<bool> makes_angle(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!node->is_one_of({"Cos", "Sin", "Tan"}) && !has_any(node->outputs, makes_angle)) continue;
    if (kind_of(*node) == Kind::product) {
      node->is_precise = !has_any(node->inputs, is_downstream);
    } else if (!node->is_one_of({"Shape", "Size"})) {
      mark_all(node->inputs, makes_angle);
    }
  }
  for (size_t value = 0; value < makes_angle.size(); ++value)
    graph.values[value].makes_angle = makes_angle[value];
  for (Node& node : graph.nodes) node.is_precise = node.is_precise || is_outer_einsum(node);
}

void mark_rounded_values(Graph& graph) {
  const std::vector<bool> is_downstream = downstream_of_products(graph);
  const std::vector<bool> is_unfinished = unfinished_values(graph);
  // A factor is rounded where it is made, before any views, so that it is stored only once.
  std::vector<bool> is_multiplied(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const Kind kind = kind_of(*node);
    if (kind == Kind::view && std::ranges::all_of(node->outputs, [&](int output) {
          return output == absent || is_multiplied[output];
        })) {
      mark_all(node->inputs, is_multiplied);
    }
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (is_factor(*node, i) && !node->is_precise) is_multiplied[node->inputs[i]] = true;
    }
    const bool is_layer = kind == Kind::product && has_weights(graph, *node);
    for (const int output : node->outputs) {
      if (output == absent) continue;
      graph.values[output].is_rounded =
          (is_multiplied[output] && is_downstream[output]) || (is_layer && !is_unfinished[output]);
    }
  }
}

Precision::Precision(const Graph& graph, const std::vector<Tensor>& values)
    : graph_(graph),
      autocast_(Autocast::current()),
      cast_(cast_of(graph, values)),
      declared_(values.size()),
      is_real_(values.size()) {
  const auto declare = [&](int value, DType dtype) {
    declared_[value] = if_half(dtype);
    is_real_[value] = is_floating(dtype);
  };
  for (int value = 0; value < std::ssize(values); ++value) {
    if (graph.values[value].tensor.has_value()) declare(value, graph.values[value].tensor.dtype());
  }
  for (const Cell& param : graph.params) declare(param.value, param.dtype);
  for (const Cell& state : graph.states) declare(state.value, state.dtype);
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const DType given = values[graph.inputs[i]].dtype();
    declare(graph.inputs[i], graph.input_ports[i].dtype.value_or(given));
    if (core::is_half(given) && given != autocast_ && !declared_[graph.inputs[i]])
      half_input_ = given;
  }
}

std::optional<DType> Precision::declared_half(const Node& node) const {
  if (node.cast_to) return if_half(*node.cast_to);
  if (node.type == "CastLike") return declared_[node.inputs[1]];
  for (const int input : node.inputs) {
    if (input != absent && is_real_[input]) return declared_[input];
  }
  return std::nullopt;
}

bool Precision::multiplies_in_f32(const Node& node, const std::vector<Call::Input>& inputs) const {
  if (node.is_precise || node.is_fixed) return true;
  // As `matmul` has it under an Autocast.
  const Tensor& first = inputs[0].tensor;
  if (node.type == "MatMul" && first.rank() > 0 && first.size(-1) == 1) return true;
  for (size_t i = 0; cast_ && i < inputs.size(); ++i) {
    // The cast has left this one alone, since it does not fit or is no weight.
    if (is_factor(node, i) && graph_.values[node.inputs[i]].is_stored_view &&
        inputs[i].tensor.dtype() == DType::f32) {
      return true;
    }
  }
  return false;
}

std::optional<DType> Precision::prepare(const Node& node, std::vector<Call::Input>& inputs) const {
  std::optional<DType> half = if_half(cast_ ? *cast_ : declared_half(node).value_or(DType::f32));
  if (!half) half = if_half(autocast_);
  const Kind kind = kind_of(node);
  if (kind == Kind::product && half && multiplies_in_f32(node, inputs)) half.reset();
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensor& x = inputs[i].tensor;
    if (!x.has_value() || !is_floating(x.dtype()) || x.dtype() == DType::f64) continue;
    if (is_factor(node, i)) x = x.to(half.value_or(DType::f32));
    if (kind == Kind::arithmetic) x = x.to(DType::f32);
  }
  return half;
}

Tensor Precision::kept(const Node& node, size_t output, const Tensor& result,
                       std::optional<DType> half) {
  const int value = node.outputs[output];
  is_real_[value] = is_floating(result.dtype());
  if (!is_real_[value]) return result;
  const bool inherits = node.cast_to || has_any(node.inputs, is_real_);
  declared_[value] = inherits ? declared_half(node) : if_half(result.dtype());
  const bool rounds = half && graph_.values[value].is_rounded && result.dtype() == DType::f32;
  return rounds ? result.to(*half) : result;
}

void Precision::add_to(core::Key& key) const {
  key.add(autocast_, cast_.value_or(DType::boolean), half_input_.value_or(DType::boolean));
}

Tensor Precision::as_output(size_t output, const Tensor& value) const {
  if (!is_floating(value.dtype()) || value.dtype() == DType::f64) return value;
  if (cast_) return core::is_half(*cast_) ? value.to(*cast_) : value;
  if (half_input_) return value.to(*half_input_);
  const std::optional<DType> port = graph_.output_ports[output].dtype;
  const std::optional<DType> half = port ? if_half(*port) : declared_[graph_.outputs[output]];
  if (half) return value.to(*half);
  return core::is_half(autocast_) ? value : value.to(DType::f32);
}

}  // namespace ferry::onnx
