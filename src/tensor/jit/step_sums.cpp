#include "tensor/jit/step_sums.hpp"

#include <algorithm>

#include "ferry/autocast.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/ops/products.hpp"

namespace ferry {
namespace {

using namespace core;
using Kept = std::span<const Tensor>;

bool only_adds(const Expr& expr) {
  return std::ranges::all_of(expr.code, [](const Instruction& one) {
    return is_floating(one.dtype) &&
           (one.op == ScalarOp::input || one.op == ScalarOp::cast || one.op == ScalarOp::add);
  });
}

Tensor added(const Expr& expr, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> values;
  for (const Instruction& one : expr.code) {
    if (one.op == ScalarOp::input) {
      values.push_back(inputs[one.payload]);
    } else {
      const Tensor first = values[one.args[0]];
      values.push_back(one.op == ScalarOp::add ? first + values[one.args[1]] : first);
    }
  }
  return values[expr.results[0]];
}

/// Each pullback casts a gradient for itself, so one value may have been traced twice.
bool are_one_value(const Graph& body, int a, int b) {
  const Node &first = body.nodes()[a], &second = body.nodes()[b];
  return a == b ||
         (first.primitive && first.primitive == second.primitive && first.inputs == second.inputs);
}

AxisList after_steps(const AxisList& axes) {
  AxisList all = {0};
  for (const int64_t axis : axes) all.push_back(axis + 1);
  return all;
}

/// Gives the node's values, with the steps as a first axis.
std::function<Tensor(Kept stacked)> all_steps_of(const Graph& body, int number,
                                                 std::vector<GraphOutput>& stacked) {
  const Node& node = body.nodes()[number];
  if (const auto* op = node.as<Permute>()) {
    return [inner = all_steps_of(body, node.inputs[0], stacked),
            axes = after_steps(op->axes)](Kept all) { return permute(inner(all), axes); };
  }
  const auto place = std::ranges::find_if(stacked,
                                          [&](const GraphOutput& output) {
                                            return are_one_value(body, output.node, number);
                                          }) -
                     stacked.begin();
  if (place == std::ssize(stacked))
    stacked.push_back({number, row_major_layout(node.result.shape())});
  return [place](Kept all) { return all[place]; };
}

bool is_linear(const Node& node) {
  if (const Map* map = node.as<Map>()) return only_adds(*map->expr);
  if (const auto* op = node.as<Reduce>()) return op->reducer == Reducer::sum;
  return node.primitive && ((is_view(*node.primitive) && node.as<Part>() == nullptr) ||
                            node.as<Concatenate>() != nullptr || node.as<Fold>() != nullptr);
}

bool is_matrix_product(const Node& node) {
  return node.as<Matmul>() != nullptr && node.result.layout.rank() == 2;
}

/// Is it a linear function of something that is better summed after the loop?
bool gains_by_waiting(const Graph& body, int number) {
  const Node& node = body.nodes()[number];
  if (!is_linear(node)) return is_matrix_product(node);
  return node.as<Reduce>() != nullptr ||
         std::ranges::any_of(node.inputs, [&](int input) { return gains_by_waiting(body, input); });
}

StepSum added_in_the_loop(int number, StepSumNeeds& needs) {
  const auto place = std::ranges::find(needs.added, number) - needs.added.begin();
  if (place == std::ssize(needs.added)) needs.added.push_back(number);
  return [place](Kept sums, Kept) { return sums[place]; };
}

}  // namespace

StepSum step_sum(const Graph& body, int number, StepSumNeeds& needs) {
  if (!gains_by_waiting(body, number)) return added_in_the_loop(number, needs);
  const Node& node = body.nodes()[number];
  const Shape& shape = node.result.shape();
  if (is_matrix_product(node)) {
    const auto left = all_steps_of(body, node.inputs[0], needs.stacked);
    const auto right = all_steps_of(body, node.inputs[1], needs.stacked);
    return [=](Kept, Kept stacked) {
      const Autocast as_in_the_loop(DType::f32);
      return matmul_as_written(reshape(swap_axes(left(stacked), 0, 1), {shape[0], -1}),
                               reshape(right(stacked), {-1, shape[1]}), {.is_wide = true});
    };
  }
  if (const auto* op = node.as<Reduce>()) {
    return [terms = added_in_the_loop(node.inputs[0], needs),
            wide = Reduce{op->axes, Reducer::sum, compute_type(op->dtype)}](
               Kept sums, Kept stacked) { return ferry::apply(wide, terms(sums, stacked)); };
  }
  std::vector<StepSum> inner;
  inner.reserve(node.inputs.size());
  for (const int input : node.inputs) inner.push_back(step_sum(body, input, needs));
  return [inner, primitive = node.primitive, shape, dtype = compute_type(node.result.dtype)](
             Kept sums, Kept stacked) {
    std::vector<Tensor> inputs;
    inputs.reserve(inner.size());
    for (const StepSum& sum : inner) inputs.push_back(sum(sums, stacked).to(dtype));
    if (const auto* map = std::get_if<Map>(&*primitive))
      return broadcast_to(added(*map->expr, inputs), shape);
    // The sum may lie otherwise than a step's value did, and so need a copy.
    if (std::holds_alternative<Reshape>(*primitive)) return reshape(inputs[0], shape);
    return ferry::apply(*primitive, Kept(inputs));
  };
}

}  // namespace ferry
