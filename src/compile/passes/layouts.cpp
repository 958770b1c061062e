#include "compile/passes/layouts.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "compile/passes/factoring.hpp"
#include "compile/passes/rewriting.hpp"
#include "ir/problem.hpp"
#include "ir/resampling.hpp"

namespace ferry::core {
namespace {

/// Fewer are padded by the convolution itself, which reads them in any order.
constexpr int64_t fewest_channels_to_move = 8;

bool has_channels_innermost(const Layout& layout) {
  return layout.shape[1] == 1 || layout.strides[1] == 1;
}

/// Each position lies in exactly one window.
bool only_rearranges(const Fold& fold) {
  const Windows& windows = fold.windows;
  for (int axis = 0; axis < fold.space.rank(); ++axis) {
    if (windows.start[axis] != 0 || windows.dilation[axis] != 1 ||
        windows.stride[axis] != windows.size[axis] ||
        windows.count[axis] * windows.size[axis] != fold.space[axis]) {
      return false;
    }
  }
  return true;
}

/// That of the largest input, whose innermost axis stays inside those that it is broadcast along.
AxisList order_after(std::span<const Layout> inputs) {
  const Layout& largest = *std::ranges::max_element(inputs, {}, distinct_elements);
  const AxisList order = memory_order(largest);
  std::vector<int64_t> axes(order.begin(), order.end());
  std::stable_partition(axes.begin(), axes.end(),
                        [&](int64_t axis) { return largest.strides[axis] != 1; });
  return axes;
}

class Assigner {
 public:
  explicit Assigner(const SimplifiedGraph& given)
      : old_(given.graph.nodes()), exact_(old_.size(), -1) {
    for (const Node& node : old_) {
      const auto number = static_cast<int>(values_.size());
      made.set_origin(given.origins[number]);
      std::optional<Factored> value = node.primitive ? rewritten(node) : std::nullopt;
      values_.push_back(value ? *value : unfactored(as_traced(node)));
      // A copy that was dropped has to be made again for those who ask for it.
      const bool is_same = !is_copy(node) && result(values_.back().node) == node.result;
      if (!value || is_same) exact_[number] = values_.back().node;
    }
  }

  /// The new node whose result is the old one's, stride for stride.
  int exact(int number) {
    if (exact_[number] >= 0) return exact_[number];
    const Node& node = old_[number];
    if (is_view(*node.primitive) || (is_copy(node) && !has_changed(node.inputs[0])))
      return exact_[number] = as_traced(node);
    const Factored& value = values_[number];
    const bool lies_so =
        reshaped_layout(result(value.node).layout, node.result.shape()) == node.result.layout;
    return exact_[number] = lies_so ? reshaped(value.node, node.result.shape())
                                    : copied(number, memory_order(node.result.layout));
  }

  Rewriting made;

 private:
  /// A node in the new graph, and how its axes make up those of the old one.
  struct Factored {
    int node;
    Factors factors;
  };

  const Operand& result(int node) const { return made.result(node); }
  bool has_changed(int number) const { return exact_[number] != values_[number].node; }
  Factored unfactored(int node) const { return {node, single_factors(result(node).shape())}; }

  bool is_copy(const Node& node) const {
    const Map* map = node.as<Map>();
    return map != nullptr && node.inputs.size() == 1 &&
           is_plain(*map->expr, {&old_[node.inputs[0]].result, 1});
  }

  int add(const Primitive& primitive, const std::vector<int>& inputs) {
    return made.add({primitive, inputs});
  }

  int as_traced(Node node) {
    for (int& input : node.inputs) input = exact(input);
    return made.append(std::move(node));
  }

  int reshaped(int node, const Shape& shape) {
    return result(node).shape() == shape ? node : add(Reshape{shape}, {node});
  }

  /// The old node's value in its own shape, dense in that order.
  int copied(int number, const AxisList& order) {
    const auto [known, is_new] = copies_.try_emplace({number, {order.begin(), order.end()}});
    if (!is_new) return known->second;
    const Factored& value = values_[number];
    const Map copy{std::make_shared<Expr>(leaf_expr(ScalarOp::input, result(value.node).dtype)),
                   factor_axes(value.factors, order)};
    return known->second = reshaped(add(copy, {value.node}), old_[number].result.shape());
  }

  /// The same in any layout.
  int whole(int number) {
    const Factored& value = values_[number];
    const Layout layout = result(value.node).layout;
    const Shape& shape = old_[number].result.shape();
    return reshaped_layout(layout, shape) ? reshaped(value.node, shape)
                                          : copied(number, nearest_order(value.factors, layout));
  }

  /// The same for a convolution. What is computed has to be stored in some order anyway.
  int image(int number) {
    const Factored& value = values_[number];
    const Shape& shape = old_[number].result.shape();
    const std::optional<Layout> layout = reshaped_layout(result(value.node).layout, shape);
    int base = number;
    while (old_[base].primitive && is_view(*old_[base].primitive)) base = old_[base].inputs[0];
    const bool is_free = has_changed(number) ||
                         (old_[base].as<Map>() != nullptr && shape[1] >= fewest_channels_to_move);
    if (layout && (has_channels_innermost(*layout) || !is_free)) return reshaped(value.node, shape);
    return copied(number, channels_last_order(shape.rank()));
  }

  /// Nothing if it is to stay as it was traced.
  std::optional<Factored> rewritten(const Node& node) {
    if (is_copy(node)) return values_[node.inputs[0]];
    if (const auto* op = node.as<Convolution>()) {
      const int first = image(node.inputs[0]);
      return unfactored(add(*op, {first, image(node.inputs[1])}));
    }
    if (const auto* fold = node.as<Fold>(); fold != nullptr && only_rearranges(*fold))
      return interleaved(values_[node.inputs[0]], fold->space.rank());
    if (std::ranges::none_of(node.inputs, [&](int input) { return has_changed(input); })) return {};
    return std::visit(
        [&](const auto& op) -> std::optional<Factored> { return rewritten(op, node); },
        *node.primitive);
  }

  /// These have been told how their inputs lie.
  static std::optional<Factored> rewritten(const auto& /*op*/, const Node& /*node*/) { return {}; }

  Factored of_whole_inputs(const Node& node) {
    std::vector<int> inputs;
    inputs.reserve(node.inputs.size());
    for (const int input : node.inputs) inputs.push_back(whole(input));
    return unfactored(add(*node.primitive, inputs));
  }
  Factored rewritten(const Fold& /*op*/, const Node& node) { return of_whole_inputs(node); }
  Factored rewritten(const Unfold& /*op*/, const Node& node) { return of_whole_inputs(node); }
  Factored rewritten(const Concatenate& /*op*/, const Node& node) { return of_whole_inputs(node); }

  std::optional<Factored> rewritten(const Composite& op, const Node& node) {
    if (op.name != Resampling::name) return {};
    return of_whole_inputs(node);
  }

  Factored rewritten(const Reshape& op, const Node& node) {
    const int input = values_[node.inputs[0]].node;
    if (const std::optional<Factors> factors = factors_in(result(input).layout, op.shape))
      return {reshaped(input, shape_of(*factors)), *factors};
    return unfactored(as_traced(node));
  }

  Factored permuted(const Factored& value, const AxisList& axes) {
    Factored moved{add(Permute{factor_axes(value.factors, axes)}, {value.node}), {}};
    for (const int64_t axis : axes) moved.factors.push_back(value.factors[axis]);
    return moved;
  }

  Factored rewritten(const Permute& op, const Node& node) {
    return permuted(values_[node.inputs[0]], op.axes);
  }

  /// [batch, channels, windows..., taps...], with each window and its taps as one axis.
  Factored interleaved(const Factored& value, int rank) {
    AxisList axes = {0, 1};
    for (int axis = 2; axis < 2 + rank; ++axis) axes = joined(axes, {axis, axis + rank});
    Factored result = permuted(value, axes);
    for (int axis = 2; axis < 2 + rank; ++axis) {
      result.factors[axis] = joined(result.factors[axis], result.factors[axis + 1]);
      result.factors.erase(result.factors.begin() + axis + 1);
    }
    return result;
  }

  Factored rewritten(const Slice& op, const Node& node) {
    Factored value = values_[node.inputs[0]];
    if (value.factors[op.axis].rank() > 1) return of_whole_inputs(node);
    Slice moved = op;
    moved.axis = static_cast<int>(factor_axes(value.factors, {op.axis})[0]);
    value.factors[op.axis] = {op.count};
    return {add(moved, {value.node}), value.factors};
  }

  Factored rewritten(Reduce op, const Node& node) {
    Factored value = values_[node.inputs[0]];
    const AxisList axes = std::exchange(op.axes, factor_axes(value.factors, op.axes));
    for (const int64_t axis : axes) value.factors[axis] = {1};
    return {reshaped(add(op, {value.node}), shape_of(value.factors)), value.factors};
  }

  /// The inputs of a Map or a Broadcast, with their axes cut alike. Gives how the result's are.
  Factors align(const Node& node, std::vector<int>& inputs) {
    const Shape& shape = node.result.shape();
    std::vector<Factors> all;
    all.reserve(node.inputs.size());
    for (const int input : node.inputs) all.push_back(values_[input].factors);
    const std::optional<Factors> common = common_factors(all, shape);
    Factors factors = common.value_or(single_factors(shape));
    for (const int input : node.inputs) {
      inputs.push_back(reshaped(common ? values_[input].node : whole(input),
                                shape_before_broadcast(factors, old_[input].result.shape())));
    }
    return factors;
  }

  Factored rewritten(const Broadcast& /*op*/, const Node& node) {
    std::vector<int> inputs;
    const Factors factors = align(node, inputs);
    return {add(Broadcast{shape_of(factors)}, inputs), factors};
  }

  Factored rewritten(const Map& op, const Node& node) {
    std::vector<int> inputs;
    const Factors factors = align(node, inputs);
    std::vector<Layout> layouts;
    layouts.reserve(inputs.size());
    for (const int input : inputs) layouts.push_back(result(input).layout);
    return {add(Map{op.expr, order_after(layouts)}, inputs), factors};
  }

  const std::vector<Node>& old_;
  std::vector<Factored> values_;  ///< By old node.
  std::vector<int> exact_;        ///< Likewise; -1 until it is asked for.
  std::map<std::pair<int, std::vector<int64_t>>, int> copies_;
};

}  // namespace

void assign_layouts(SimplifiedGraph& simplified) {
  Assigner assigner(simplified);
  assigner.made.replace(simplified, [&](int node) { return assigner.exact(node); });
}

}  // namespace ferry::core
