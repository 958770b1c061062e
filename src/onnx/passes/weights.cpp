// Reads the stored tensors, and makes each a constant, a Param or a State.

#include <algorithm>
#include <cstring>

#include "ferry/views.hpp"
#include "nn/precision.hpp"
#include "onnx/file/source.hpp"
#include "onnx/passes/judge.hpp"
#include "tensor/data.hpp"

namespace ferry::onnx {
namespace {

/// Marks the nodes and values that follow from the fixed values and from sizes.
void spread_fixedness(Graph& graph) {
  for (Node& node : graph.nodes) {
    node.is_fixed = !node.is_never_fixed;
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
    if (!tensor.has_value() || uses.on_host || tensor.elements() == 0) continue;
    if (value.is_overridable) value.is_fixed = false;
    if (!is_floating(tensor.dtype())) {
      if (!uses.as_codes) continue;
      graph.states.push_back({number, tensor.dtype(), false, Cell::Former::state});
      value.is_fixed = false;
      continue;
    }
    const bool is_embedding = uses.as_table && tensor.rank() > 1;
    // Only a layer's weights gain from being halves. Any other table takes part in f32 arithmetic.
    const bool may_be_half =
        (uses.as_weight || uses.as_bias || is_embedding) && !uses.needs_f32 && !value.makes_angle;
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
    // The exporter's own Identity nodes have no scope in their names. One that gives a parameter's
    // name stands for that; the others are further uses of a weight that was folded for each.
    if (node.type != "Identity" || !node.name.starts_with("Identity_") || node.inputs.size() != 1 ||
        node.outputs.size() != 1 || node.inputs[0] == absent || node.outputs[0] == absent ||
        graph.values[node.inputs[0]].stored == nullptr ||
        !is_attribute_path(graph.values[node.outputs[0]].name)) {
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
