#include "onnx/passes/judge.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "ferry/elementwise.hpp"
#include "ferry/reductions.hpp"

namespace ferry::onnx {
namespace {

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// Infinities, or only the values that switch elements on and off. A table that training has
/// touched has more than two.
bool is_mask(const Tensor& x, const Uses& uses) {
  if (uses.as_weight) return false;
  const auto low = min(x).item<double>(), high = max(x).item<double>();
  if (std::isinf(low) || std::isinf(high)) return true;
  if (low == high) return low <= -1e4;
  const bool is_added = low <= (high == 0 ? -100 : -1e4) || (low == 0 && high >= 100);
  const bool may_be_bias = x.rank() < 2 && (uses.as_bias || uses.in_weight_role);
  const bool is_multiplied = low == 0 && high == 1 && !uses.as_table && !may_be_bias;
  return (is_added || is_multiplied) && sum((x != low) & (x != high)).item<int64_t>() == 0;
}

/// Of a batch norm that is spelled out, by PyTorch's and Keras's names.
bool is_statistic(std::string_view name) {
  return contains(name, "running_mean") || contains(name, "running_var") ||
         contains(name, "moving_mean") || contains(name, "moving_variance");
}

/// Paddle calls a layer's parameters "linear_3.w_0" and "linear_3.b_0".
bool is_paddles_parameter(std::string_view name) {
  name = name.substr(0, name.find_last_not_of("0123456789") + 1);
  return name.ends_with(".w_") || name.ends_with(".b_");
}

/// Removes the text up to and including the next pair of quotes, and gives what was between them.
std::string_view take_quoted(std::string_view& text) {
  const size_t open = text.find('\''), close = text.find('\'', open + 1);
  const bool is_found = open != std::string_view::npos && close != std::string_view::npos;
  const std::string_view quoted = is_found ? text.substr(open + 1, close - open - 1) : "";
  text.remove_prefix(is_found ? close + 1 : text.size());
  return quoted;
}

std::unordered_set<std::string_view> parameters_in(std::string_view signature) {
  constexpr std::string_view mark = ": PARAMETER target=";
  std::unordered_set<std::string_view> names;
  for (size_t at = 0; (at = signature.find(mark)) != std::string_view::npos;) {
    signature.remove_prefix(at);
    names.insert(take_quoted(signature));
  }
  return names;
}

}  // namespace

bool is_attribute_path(std::string_view name) {
  const auto is_part = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
  const auto is_letter = [](unsigned char c) { return std::isalpha(c) != 0; };
  return std::ranges::all_of(name, is_part) && std::ranges::any_of(name, is_letter) &&
         name[0] != '_' && !name.starts_with("ortshared_");
}

Judge::Judge(const Graph& graph, const ModelProto& model, const std::vector<Uses>& uses) {
  read_statements(model.graph);
  const bool is_from_pytorch = model.producer == "pytorch";
  is_from_torchscript_ = is_from_pytorch && std::ranges::none_of(graph.nodes, [](const Node& node) {
                           return node.name.starts_with("node_");
                         });
  for (const Node& node : graph.nodes) {
    if (is_from_pytorch && node.type == "Constant" && contains(node.name, "Constant")) {
      literals_.insert(graph.values[node.outputs[0]].name);
    }
  }
  bool has_weight_in[2] = {false, false};
  for (size_t number = 0; number < uses.size(); ++number) {
    const Value& value = graph.values[number];
    if (uses[number].as_weight && value.tensor.has_value() && is_floating(value.tensor.dtype()) &&
        !literals_.contains(value.name)) {
      has_weight_in[value.stored != nullptr] = true;
    }
  }
  keeps_weights_in_nodes_ = has_weight_in[0] && !has_weight_in[1];
}

void Judge::read_statements(const GraphProto& graph) {
  const std::unordered_set<std::string_view> parameters = parameters_in(graph.pytorch_signature);
  const bool is_legible = contains(graph.pytorch_signature, ": USER_INPUT");
  for (const auto* list : {&graph.inputs, &graph.inner_values}) {
    for (const ValueInfoProto& info : *list) {
      if (!info.pytorch_kind.empty()) stated_.emplace(info.name, info.pytorch_kind == "PARAMETER");
      if (info.folded_from.empty() || !is_legible) continue;
      bool has_parameter = false;
      for (std::string_view rest = info.folded_from; !rest.empty() && !has_parameter;) {
        has_parameter = parameters.contains(take_quoted(rest));
      }
      stated_.emplace(info.name, has_parameter);
    }
  }
}

bool Judge::was_learned(const Value& value, const Uses& uses) const {
  if (uses.as_statistic || is_statistic(value.name) || literals_.contains(value.name)) return false;
  const auto stated = stated_.find(value.name);
  if (stated == stated_.end()) {
    return uses.as_number && could_be_learned(value, uses) && !is_mask(value.tensor, uses);
  }
  // A parameter may have been folded together with a mask, whose infinities could not be saved.
  return stated->second && (uses.as_weight || std::isfinite(min(value.tensor).item<double>()));
}

// Exporters store literals such as 0.5 in the same way as weights.
bool Judge::could_be_learned(const Value& value, const Uses& uses) const {
  const bool has_axes = value.tensor.rank() > 0, has_several = value.tensor.elements() > 1;
  if (value.stored == nullptr) {
    const bool is_in_layer =
        has_axes && (uses.as_weight || (has_several ? uses.as_bias : uses.as_lone_bias));
    if (!keeps_weights_in_nodes_) return is_in_layer && !uses.needs_f32;
    return is_in_layer || has_several || is_paddles_parameter(value.name);
  }
  if (has_several || (has_axes && (uses.as_weight || uses.as_bias))) return true;
  return !uses.as_epsilon && ((has_axes && uses.in_weight_role) ||
                              (is_from_torchscript_ && is_attribute_path(value.name)));
}

}  // namespace ferry::onnx
