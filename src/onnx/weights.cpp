// Few files say which of their tensors were trained, so that is judged from their uses and values.

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstring>
#include <unordered_map>

#include "ferry/elementwise.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "nn/precision.hpp"
#include "onnx/source.hpp"
#include "onnx/uses.hpp"
#include "tensor/data.hpp"

namespace ferry::onnx {
namespace {

/// Marks the nodes and values that follow from the fixed values and from sizes.
void spread_fixedness(Graph& graph) {
  for (Node& node : graph.nodes) {
    node.is_fixed = true;
    for_each_input(node, [&](int input, Role role) {
      node.is_fixed = node.is_fixed && (role == Role::outline || graph.values[input].is_fixed);
    });
    for (const int output : node.outputs) {
      if (output != absent) graph.values[output].is_fixed = node.is_fixed;
    }
  }
}

void mark_stored_views(Graph& graph) {
  for (Value& value : graph.values)
    value.is_stored_view = value.is_fixed || value.tensor.has_value();
  for (const Node& node : graph.nodes) {
    bool is_view = passes_elements_on(node);
    for_each_input(node, [&](int input, Role role) {
      is_view = is_view && (role != Role::data || graph.values[input].is_stored_view);
    });
    for (const int output : node.outputs) {
      if (output != absent && is_view) graph.values[output].is_stored_view = true;
    }
  }
}

/// As convolutions like their weights. It overwrites the tensor, which has just been read, since a
/// copy of one large kernel can be a fifth of the whole model.
Tensor turned_channels_last(const Tensor& kernel) {
  if (kernel.elements() == 0) return kernel;
  const int64_t channels = kernel.size(1), width = size_of(kernel.dtype());
  const int64_t taps = kernel.elements() / kernel.size(0) / channels;
  auto* filter = static_cast<std::byte*>(Internals::data(kernel).buffer().address());
  std::vector<std::byte> old;
  for (int64_t i = 0; i < kernel.size(0) && taps > 1; ++i, filter += old.size()) {
    old.assign(filter, filter + channels * taps * width);
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        std::memcpy(filter + (tap * channels + channel) * width,
                    &old[(channel * taps + tap) * width], width);
      }
    }
  }
  const int last = kernel.rank() - 1;
  const Tensor stored =
      reshape(kernel, core::picked(kernel.shape(), core::channels_last_order(last + 1)));
  return permute(stored,
                 core::joined({0, last}, core::subshape(core::row_major_order(last), 1, last)));
}

/// Infinities, or only the values that switch elements on and off. A table that training has
/// touched has more than two.
bool is_mask(const Tensor& x, const Uses& uses) {
  if (uses.as_weight) return false;
  const auto low = min(x).item<double>(), high = max(x).item<double>();
  if (std::isinf(low) || std::isinf(high)) return true;
  if (low == high) return low <= -1e4;
  const bool is_added = (high == 0 && low <= -100) || (low == 0 && high >= 100);
  const bool is_multiplied = low == 0 && high == 1 && x.rank() > 1 && !uses.as_table;
  return (is_added || is_multiplied) && sum((x != low) & (x != high)).item<int64_t>() == 0;
}

/// As "visual.logit_scale", and not "onnx::Mul_12", "/norm/Constant" or "417".
bool is_attribute_path(std::string_view name) {
  const auto is_part = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
  const auto is_letter = [](unsigned char c) { return std::isalpha(c) != 0; };
  return std::ranges::all_of(name, is_part) && std::ranges::any_of(name, is_letter) &&
         name[0] != '_';
}

/// Tells the learned tensors from the others, by the habits of the file's exporter.
class Judge {
 public:
  /// The graph still has its Constant nodes.
  Judge(const Graph& graph, const ModelProto& model, const std::vector<Uses>& uses) {
    for (const auto* list : {&model.graph.inputs, &model.graph.inner_values}) {
      for (const ValueInfoProto& info : *list) {
        if (!info.pytorch_kind.empty()) kinds_.emplace(info.name, info.pytorch_kind);
      }
    }
    bool has_weight_in[2] = {false, false};
    for (size_t number = 0; number < uses.size(); ++number) {
      const Value& value = graph.values[number];
      if (uses[number].as_weight && value.tensor.has_value() && is_floating(value.tensor.dtype())) {
        has_weight_in[value.stored != nullptr] = true;
      }
    }
    keeps_weights_in_nodes_ = has_weight_in[0] && !has_weight_in[1];
    // PyTorch's newer exporter calls its nodes "node_...".
    keeps_literals_in_nodes_ =
        model.producer == "pytorch" && std::ranges::any_of(graph.nodes, [](const Node& node) {
          return node.type == "Constant" && !node.name.starts_with("node_");
        });
  }

  bool keeps_weights_in_nodes() const { return keeps_weights_in_nodes_; }

  bool was_learned(const Value& value, const Uses& uses) const {
    const auto kind = kinds_.find(value.name);
    if (kind != kinds_.end()) return kind->second == "PARAMETER" && !uses.as_statistic;
    return !uses.as_statistic && uses.as_number && could_be_learned(value, uses) &&
           !is_mask(value.tensor, uses);
  }

 private:
  bool could_be_learned(const Value& value, const Uses& uses) const {
    const bool has_axes = value.tensor.rank() > 0, has_several = value.tensor.elements() > 1;
    const bool is_in_layer = has_axes && (uses.as_weight || uses.as_bias);
    if (value.stored == nullptr) {
      if (keeps_weights_in_nodes_) return is_in_layer || has_several;
      return is_in_layer && !uses.needs_f32;
    }
    if (is_in_layer || has_several) return true;
    // Exporters store literals such as 0.5 in the same way as weights.
    return !uses.as_epsilon && ((has_axes && uses.in_weight_role) ||
                                (keeps_literals_in_nodes_ && is_attribute_path(value.name)));
  }

  std::unordered_map<std::string_view, std::string_view> kinds_;
  bool keeps_weights_in_nodes_, keeps_literals_in_nodes_;
};

Cell::Former former_role(const Value& value, const Uses& uses) {
  const int64_t most_in_constant = uses.in_weight_role || uses.as_statistic ? 0 : 1;
  if (value.stored == nullptr || value.tensor.rank() == 0 ||
      value.tensor.elements() <= most_in_constant) {
    return Cell::Former::constant;
  }
  return uses.as_statistic ? Cell::Former::state : Cell::Former::param;
}

int original_of(const Graph& graph, int value) {
  return graph.values[value].original != absent ? graph.values[value].original : value;
}

/// The uses that decide `former_role`, of each stored tensor together with its copies.
std::vector<Uses> joined_uses(const Graph& graph, std::vector<Uses> uses) {
  for (int value = 0; value < std::ssize(uses); ++value) {
    Uses& joined = uses[original_of(graph, value)];
    joined.in_weight_role |= uses[value].in_weight_role;
    joined.as_statistic |= uses[value].as_statistic;
  }
  return uses;
}

void choose_cells(Graph& graph, const Judge& judge, const std::vector<Uses>& all_uses) {
  const std::vector<Uses> former_uses = joined_uses(graph, all_uses);
  for (int number = 0; number < std::ssize(graph.values); ++number) {
    Value& value = graph.values[number];
    const Uses& uses = all_uses[number];
    const Tensor& tensor = value.tensor;
    if (!tensor.has_value() || !is_floating(tensor.dtype()) || uses.on_host ||
        tensor.elements() == 0)
      continue;
    // Only a layer's weights gain from being halves. Any other table takes part in f32 arithmetic.
    const bool may_be_half = (uses.as_weight || uses.as_bias || uses.as_table) && !uses.needs_f32;
    const Cell cell = {number, tensor.dtype(), !may_be_half,
                       former_role(value, former_uses[original_of(graph, number)])};
    if (judge.was_learned(value, uses)) {
      graph.params.push_back(cell);
      graph.has_weights_for_f16 =
          graph.has_weights_for_f16 || (may_be_half && is_in_range(tensor, DType::f16));
    } else if (cell.former != Cell::Former::constant ||
               (uses.as_statistic && judge.keeps_weights_in_nodes())) {
      graph.states.push_back(cell);
    } else {
      continue;
    }
    value.is_fixed = false;
  }
}

}  // namespace

void separate_equal_weights(Graph& graph, const ModelProto& model) {
  if (model.producer != "pytorch") return;
  std::erase_if(graph.nodes, [&](const Node& node) {
    // The exporter's own Identity nodes have no scope in their names, and give a parameter's.
    if (node.type != "Identity" || !node.name.starts_with("Identity_") || node.inputs.size() != 1 ||
        node.outputs.size() != 1 || node.inputs[0] == absent || node.outputs[0] == absent ||
        graph.values[node.inputs[0]].stored == nullptr) {
      return false;
    }
    Value& copy = graph.values[node.outputs[0]];
    copy.stored = graph.values[node.inputs[0]].stored;
    copy.original = original_of(graph, node.inputs[0]);
    return true;
  });
}

void read_tensors(Graph& graph, const ModelProto& model, const Source& source) {
  const std::vector<bool> is_used = used_values(graph);
  for (size_t number = 0; number < graph.values.size(); ++number) {
    Value& value = graph.values[number];
    value.is_fixed = value.stored != nullptr;
    if (value.is_fixed && is_used[number]) value.tensor = source.tensor(*value.stored);
  }
  for (const Node& node : graph.nodes) {
    if (node.type != "Constant") continue;
    graph.values[node.outputs[0]].tensor = node.lowering(Call({}, 1, Device())).tensors[0];
  }
  spread_fixedness(graph);
  const std::vector<Uses> uses = uses_of(graph);
  const Judge judge(graph, model, uses);
  std::erase_if(graph.nodes, [](const Node& node) { return node.type == "Constant"; });
  for (size_t number = 0; number < graph.values.size(); ++number) {
    Tensor& tensor = graph.values[number].tensor;
    if (uses[number].as_kernel && tensor.has_value() && tensor.rank() > 2) {
      tensor = turned_channels_last(tensor);
    }
  }
  choose_cells(graph, judge, uses);
  spread_fixedness(graph);
  mark_stored_views(graph);
  for (const Node& node : graph.nodes) {
    for_each_input(node, [&](int input, Role role) {
      if (role == Role::host && !graph.values[input].is_fixed) graph.can_compile = false;
    });
  }
}

}  // namespace ferry::onnx
