#include <cmath>

#include "ferry/elementwise.hpp"
#include "ferry/gradient.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/attention/attention.hpp"
#include "tensor/autodiff/pullback.hpp"
#include "tensor/autodiff/recomputation.hpp"
#include "tensor/interning.hpp"
#include "tensor/ops/products.hpp"
#include "tensor/ops/random.hpp"

namespace ferry {
namespace {

Tensor transposed(const Tensor& x) { return swap_axes(x, -1, -2); }

Tensor wide_product(const Tensor& a, const Tensor& b) {
  return matmul_as_written(a, b, {.is_wide = true});
}

Tensor numbers_like(const Tensor& x, const Shape& shape) {
  return iota(*Internals::data(x).device, core::row_major_layout(shape));
}

Tensor dropped_weights(const AttentionCall& call) {
  const auto build = [](core::ExprBuilder& b) {
    return core::is_dropped(b.input(0, DType::i32), b.input(1, DType::i64), b.input(2, DType::i32));
  };
  return ferry::apply(interned_map(build),
                      {call.seeds, key_numbers(call), dropout_threshold(call)});
}

}  // namespace

Shape AttentionCall::scores_shape() const {
  return core::joined(core::subshape(q.shape(), 0, q.rank() - 1), {k.size(-2)});
}

void AttentionCall::drop_weights(double probability) {
  if (probability == 0) return;
  core::Backend& device = *Internals::data(q).device;
  seeds = bits_for_dropout(device, core::joined(core::subshape(q.shape(), 0, q.rank() - 1), {1}));
  dropout_prob = probability;
  gain = constant(device, {}, probability < 1 ? 1 / (1 - probability) : 0,
                  core::compute_type(q.dtype()));
}

Tensor key_numbers(const AttentionCall& call) { return numbers_like(call.q, {call.k.size(-2)}); }

Tensor dropout_threshold(const AttentionCall& call) {
  return constant(*Internals::data(call.q).device, {}, std::round(call.dropout_prob * (1 << 24)),
                  DType::i32);
}

Tensor attention_weights(const AttentionCall& call) {
  Tensor scores = wide_product(call.q, transposed(call.k)) * call.scale;
  if (call.cap != 0) scores = call.cap * tanh(scores);
  if (call.mask_keeps_bias) scores = where(call.mask, scores, 0);
  if (call.bias.has_value()) scores += call.bias.to(scores.dtype());
  if (call.mask.has_value() && !call.mask_keeps_bias) scores = where(call.mask, scores, -INFINITY);
  if (call.band) {
    const Tensor ahead = key_numbers(call) - numbers_like(call.q, {call.q.size(-2), 1});
    scores = where((ahead >= call.band->lowest) & (ahead <= call.band->highest), scores, -INFINITY);
  }
  Tensor weights = masked_softmax(scores);
  if (call.gain.has_value()) weights *= call.gain;
  return call.seeds.has_value() ? where(dropped_weights(call), 0, weights) : weights;
}

Tensor weighted_values(const Tensor& weights, const Tensor& v) {
  const auto product = [&] { return matmul_as_written(weights.to(v.dtype()), v); };
  if (!core::is_half(v.dtype())) return product();
  Tensor result;
  {
    const Tape::Pause unrecorded;
    result = product();
  }
  // The softmax's gradient is a difference among those of its weights, so they stay f32.
  const Tensor inputs[] = {weights, v};
  Tape::record(inputs, result, [&](size_t input) -> Pullback {
    return [input, shape = v.shape(),
            other = Recomputation::saved(inputs[1 - input])](const Tensor& g) {
      if (input == 0) return wide_product(g, transposed(other));
      return summed_to(matmul_as_written(transposed(other.to(g.dtype())), g), shape);
    };
  });
  return result;
}

Tensor masked_softmax(const Tensor& scores) {
  if (scores.size(-1) == 0) return scores;
  static const Pointwise weight([](const Tensor& x, const Tensor& top) {
    return exp(where(x == INFINITY, 0, x - where(top == -INFINITY, 0, top)));
  });
  const ReduceOptions over_keys = {.axis = -1, .keep_axes = true};
  const Tensor weights = weight(scores, max(stop_gradient(scores), over_keys));
  const Tensor total = sum(weights, over_keys);
  return weights / where(total == 0, 1, total);
}

}  // namespace ferry
