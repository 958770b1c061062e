#include "tensor/attention/projections.hpp"

#include <algorithm>

#include "ferry/autocast.hpp"
#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/matching/scalar.hpp"
#include "tensor/ops/products.hpp"

namespace ferry {
namespace {

using core::ScalarOp;

/// Views of (input * weight + bias) * factor, where the weight is a matrix.
struct Projection {
  Tensor* place;
  Viewing viewing;
  Traced input, weight;
  std::optional<Indexed> bias;
  Index columns;
  double factor;
};

std::optional<Projection> projection_of(Digits& digits, Tensor& x) {
  const std::optional<Traced> traced = Traced::of(x);
  if (!traced) return std::nullopt;
  Viewing viewing(*traced);
  const Indices axes = digits.add(viewing.base.shape());
  Scalar value = Scalar(digits, {viewing.base, axes}).resolved();
  double factor = 1;
  if (value.op() == ScalarOp::multiply && value.argument(1).number()) {
    factor = *value.argument(1).number();
    value = value.argument(0).resolved();
  }
  std::optional<Scalar> bias;
  if (value.op() == ScalarOp::add) {
    bias = value.argument(1).resolved();
    value = value.argument(0).resolved();
    if (bias->whole() == nullptr) return std::nullopt;
  }
  const Indexed* product = value.whole();
  if (product == nullptr || product->x.as<core::Matmul>() == nullptr || product->axes.size() != 2 ||
      digits.flattened(product->axes) != digits.flattened(axes) ||
      product->x.input(1).operand().dtype != x.dtype() ||
      (bias && digits.flattened(bias->whole()->axes) != digits.finest(product->axes[1]))) {
    return std::nullopt;
  }
  return Projection{&x,
                    std::move(viewing),
                    product->x.input(0),
                    product->x.input(1),
                    bias ? std::optional(*bias->whole()) : std::nullopt,
                    product->axes[1],
                    factor};
}

void join(const Digits& digits, std::span<const Projection> group) {
  const Tensor input = group[0].input.tensor();
  const bool has_bias =
      std::ranges::any_of(group, [](const auto& one) { return one.bias.has_value(); });
  std::vector<Tensor> weights, biases;
  std::vector<int64_t> widths;
  for (const Projection& one : group) {
    weights.push_back(one.weight.tensor());
    widths.push_back(weights.back().size(1));
    if (!has_bias) continue;
    biases.push_back(
        one.bias ? digits.arranged(*one.bias, {one.columns})
                 : constant(*Internals::data(input).device, {widths.back()}, 0, input.dtype()));
  }
  const Autocast cast_already(DType::f32);
  const Tensor all = matmul_as_written(input, concatenate(weights, 1),
                                       {has_bias ? concatenate(biases) : Tensor()});
  const std::vector<Tensor> parts = split(all, widths, 1);
  for (size_t i = 0; i < group.size(); ++i) {
    const Viewing& viewing = group[i].viewing;
    *group[i].place = viewing.applied_to(reshape(parts[i], Shape(viewing.base.shape())));
  }
}

}  // namespace

AttentionCall with_joined_projections(AttentionCall call) {
  // A CPU has no launch to save and no wave to fill, and would keep the weights once more.
  if (!Traced::of(call.k) || Internals::data(call.k).device->is_host()) return call;
  Digits digits;
  const std::optional<Projection> of_k = projection_of(digits, call.k);
  if (!of_k) return call;
  std::vector<Projection> group;
  for (const auto& one : {projection_of(digits, call.q), of_k, projection_of(digits, call.v)}) {
    if (!one || !are_same(one->input, of_k->input) || (one->place == &call.v && one->factor != 1))
      continue;
    const auto is_same = [&](const Projection& other) {
      return other.viewing.base == one->viewing.base;
    };
    if (std::ranges::any_of(group, is_same)) return call;
    group.push_back(*one);
  }
  if (group.size() < 2) return call;
  join(digits, group);
  for (const Projection& one : group) call.scale *= one.factor;
  return call;
}

Tensor tensor_cut_in_three(const AttentionCall& call) {
  std::optional<Traced> base;
  std::vector<int64_t> offsets;
  core::Layout all = layout_of(call.q);
  for (const Tensor* x : {&call.q, &call.k, &call.v}) {
    const std::optional<Traced> traced = Traced::of(*x);
    if (!traced || x->shape() != all.shape || layout_of(*x).strides != all.strides) return {};
    const Traced own = Viewing(*traced).base;
    if (base.value_or(own) != own) return {};
    base = own;
    offsets.push_back(layout_of(*x).offset);
  }
  std::ranges::sort(offsets);
  const core::Layout& whole = base->operand().layout;
  if (all.rank() == Shape::max_rank || offsets[0] != 0 || offsets[2] != 2 * offsets[1]) return {};
  all.shape.push_back(3);
  all.strides.push_back(offsets[1]);
  const bool fills_it = core::is_dense(all) && core::is_dense(whole) && whole.offset == 0 &&
                        all.shape.elements() == whole.shape.elements() &&
                        std::ranges::min(all.strides) >= 0 && std::ranges::min(whole.strides) >= 0;
  return fills_it && layout_of(call.q).strides[call.q.rank() - 1] == 1 ? base->tensor() : Tensor();
}

}  // namespace ferry
