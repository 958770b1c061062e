// A file does not say which of its tensors were trained, so that is judged from their uses.

#include <algorithm>
#include <cstring>

#include "ferry/views.hpp"
#include "onnx/graph.hpp"
#include "onnx/source.hpp"
#include "tensor/data.hpp"

namespace ferry::onnx {
namespace {

struct Uses {
  bool as_weight = false;
  bool as_statistic = false;
  bool as_kernel = false;
  bool on_host = false;
};

/// Calls `f` with each input that the node has, and its role.
template <class F>
void for_each_input(const Node& node, const F& f) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] != absent) f(node.inputs[i], role_of(node.roles, i));
  }
}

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

/// All that a size follows from is needed on the host, unless an input is among it.
std::vector<Uses> uses_of(Graph& graph) {
  for (Value& value : graph.values) value.is_fixed = value.stored != nullptr;
  spread_fixedness(graph);
  std::vector<Uses> uses(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool feeds_host = node->is_fixed && std::ranges::any_of(node->outputs, [&](int output) {
                              return output != absent && uses[output].on_host;
                            });
    for_each_input(*node, [&](int input, Role role) {
      uses[input].as_weight |= role == Role::weight;
      uses[input].as_statistic |= role == Role::statistic;
      uses[input].on_host |= role == Role::host || (feeds_host && role != Role::outline);
    });
    if (node->type == "Conv" || node->type == "ConvTranspose") {
      uses[node->inputs[1]].as_kernel = true;
    }
  }
  return uses;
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

/// Exporters store literals such as 0.5 in the same way as weights.
bool is_constant(const Tensor& tensor, const Uses& uses) {
  if (!is_floating(tensor.dtype()) || uses.on_host || tensor.rank() == 0) return true;
  return tensor.elements() <= (uses.as_weight || uses.as_statistic ? 0 : 1);
}

}  // namespace

void read_tensors(Graph& graph, const Source& source) {
  const std::vector<bool> is_used = used_values(graph);
  const std::vector<Uses> uses = uses_of(graph);
  for (int number = 0; number < std::ssize(graph.values); ++number) {
    Value& value = graph.values[number];
    if (value.stored == nullptr || !is_used[number]) continue;
    value.tensor = source.tensor(*value.stored);
    if (uses[number].as_kernel && value.tensor.rank() > 2) {
      value.tensor = turned_channels_last(value.tensor);
    }
    value.is_fixed = is_constant(value.tensor, uses[number]);
    if (value.is_fixed) continue;
    (uses[number].as_statistic ? graph.statistics : graph.params).push_back(number);
  }
  spread_fixedness(graph);

  for (const Node& node : graph.nodes) {
    if (node.type == "Constant") {
      graph.values[node.outputs[0]].tensor = node.lowering(Call({}, 1, Device())).tensors[0];
    }
    for_each_input(node, [&](int input, Role role) {
      if (role == Role::host && !graph.values[input].is_fixed) graph.can_compile = false;
    });
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.type == "Constant"; });
}

}  // namespace ferry::onnx
