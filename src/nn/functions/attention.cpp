#include "ferry/attention.hpp"

#include <cmath>

#include "ferry/elementwise.hpp"
#include "ferry/views.hpp"
#include "nn/layer_support.hpp"
#include "tensor/attention/attention.hpp"
#include "tensor/data.hpp"
#include "tensor/ops/promotion.hpp"

namespace ferry {
namespace {

using core::joined;
using core::subshape;

constexpr const char* caller = "dot_product_attention";

Shape batch_of(const Tensor& x) { return subshape(x.shape(), 0, x.rank() - 2); }

int64_t kv_heads_of(const AttentionOptions& options) {
  return options.kv_heads == 0 ? options.nheads : options.kv_heads;
}

void check_sequences(const Tensor& q, const Tensor& k, const Tensor& v,
                     const AttentionOptions& options) {
  const auto require = [&](bool holds, const std::string& expectation) {
    if (holds) return;
    refuse(caller, fmt::format("{}, found q {}, k {} and v {}", expectation, q.shape(), k.shape(),
                               v.shape()));
  };
  const int64_t heads = options.nheads, kv_heads = kv_heads_of(options);
  if (heads > 0 && (kv_heads < 1 || heads % kv_heads != 0))
    refuse(caller, fmt::format("kv_heads that divides the {} heads, found {}", heads, kv_heads));
  require(q.rank() >= 2 && k.rank() >= 2 && v.rank() >= 2, "[batch..., length, features]");
  require(batch_of(q) == batch_of(k) && batch_of(k) == batch_of(v), "the same batch axes");
  if (kv_heads == heads) require(q.size(-1) == k.size(-1), "as many features in q as in k");
  require(k.size(-2) == v.size(-2), "as many keys as values");
  if (heads < 1 || q.size(-1) % heads != 0 || v.size(-1) % kv_heads != 0)
    require(false, fmt::format("features that {} heads divide", heads));
  if (k.size(-1) != q.size(-1) / heads * kv_heads)
    require(false, fmt::format("{} heads in k, as large as the {} in q", kv_heads, heads));
}

void check_options(const AttentionOptions& options, const Shape& scores) {
  const int rank = scores.rank();
  const Shape keys = joined(subshape(scores, 0, rank - 3), {scores[rank - 1]});
  for (const Tensor* mask : {&options.mask, &options.key_mask}) {
    if (!mask->has_value() || mask->dtype() == DType::boolean) continue;
    refuse(caller, fmt::format("a boolean mask, in which true means attend, found {}. Pass scores "
                               "to add as the bias",
                               mask->dtype()));
  }
  for (const auto& [name, x] : {std::pair("bias", &options.bias), {"mask", &options.mask}}) {
    if (!x->has_value() || core::broadcast_shapes(x->shape(), scores) == scores) continue;
    refuse(caller,
           fmt::format("a {} that broadcasts to [batch..., heads, queries, keys] = {}, found {}{}",
                       name, scores, x->shape(),
                       x->shape() == keys ? ". Pass a mask for padding as the key_mask" : ""));
  }
  if (options.key_mask.has_value() && options.key_mask.shape() != keys) {
    refuse(caller, fmt::format("a key_mask of [batch..., keys] = {}, found {}", keys,
                               options.key_mask.shape()));
  }
  if (options.window < 0 || !(options.softcap >= 0 && options.softcap < INFINITY)) {
    refuse(caller, fmt::format("a window and a finite softcap of 0 or more, found {} and {}",
                               options.window, options.softcap));
  }
  check_probability(caller, options.dropout_prob);
}

/// The composite's axes: one for the batch, then the heads of k and, if they are shared, the heads
/// of q that each serves.
class HeadAxes {
 public:
  HeadAxes(const Shape& batch, const AttentionOptions& options)
      : batch_(batch), heads_{kv_heads_of(options)} {
    if (heads_[0] != options.nheads) heads_.push_back(options.nheads / heads_[0]);
  }

  /// From [batch..., length, features], which has those heads.
  Tensor split(const Tensor& x, int64_t heads) const {
    const Shape own = axes_for(heads);
    const Tensor parted =
        reshape(x, joined(joined({batch_.elements(), x.size(-2)}, own), {x.size(-1) / heads}));
    return permute(parted, own.rank() == 1 ? Shape{0, 2, 1, 3} : Shape{0, 2, 3, 1, 4});
  }

  Tensor side_by_side(const Tensor& y) const {
    return reshape(permute(y, heads_.rank() == 1 ? Shape{0, 2, 1, 3} : Shape{0, 3, 1, 2, 4}),
                   joined(batch_, {y.size(-2), heads_.elements() * y.size(-1)}));
  }

  /// From what broadcasts to [batch..., heads, queries, keys].
  Tensor over_scores(Tensor x) const {
    if (!x.has_value()) return x;
    const Shape own = subshape(joined(core::repeated(std::max(3 - x.rank(), 0), 1), x.shape()),
                               std::max(x.rank() - 3, 0), std::max(x.rank(), 3));
    const bool is_for_all = x.elements() == own.elements();
    if (!is_for_all) x = broadcast_to(x, joined(batch_, own));
    return reshape(x, joined(joined({is_for_all ? 1 : batch_.elements()}, axes_for(own[0])),
                             {own[1], own[2]}));
  }

 private:
  Shape axes_for(int64_t heads) const {
    if (heads == heads_.elements()) return heads_;
    return joined({heads}, core::repeated(heads_.rank() - 1, 1));
  }

  Shape batch_, heads_;
};

/// Nothing if it would leave every key open.
std::optional<core::Attention::Band> band_of(const AttentionOptions& options, int64_t queries,
                                             int64_t keys) {
  const int64_t own = keys - queries, far = keys + queries;
  const int64_t reach = options.window > 0 ? std::min(options.window - 1, far) : far;
  const core::Attention::Band band = {std::max(own - reach, -queries),
                                      std::min(options.causal ? own : own + reach, keys)};
  const bool is_open = queries == 1 && band.lowest <= 0;
  if (is_open || (!options.causal && options.window == 0)) return std::nullopt;
  return band;
}

}  // namespace

Tensor batched_mul(const Tensor& a, const Tensor& b) { return matmul(a, b); }

Tensor make_causal_mask(const Tensor& x, int axis) {
  const Tensor places = positions(x, x.size(axis));
  return places <= unsqueeze(places, 1);
}

OutputAndWeights dot_product_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                       const AttentionOptions& options) {
  check_sequences(q, k, v, options);
  const Shape scores = joined(batch_of(q), {options.nheads, q.size(-2), k.size(-2)});
  check_options(options, scores);
  const HeadAxes axes(batch_of(q), options);
  const DType of_weights = product_dtype(q.dtype(), k.dtype());
  const DType dtype = product_dtype(of_weights, v.dtype());
  const double scale =
      options.scale.value_or(1 / std::sqrt(std::max<int64_t>(q.size(-1) / options.nheads, 1)));
  AttentionCall call{.q = axes.split(q.to(dtype), options.nheads),
                     .k = axes.split(k.to(dtype), kv_heads_of(options)),
                     .v = axes.split(v.to(dtype), kv_heads_of(options)),
                     .scale = options.softcap > 0 ? scale / options.softcap : scale,
                     .cap = options.softcap,
                     .mask = axes.over_scores(options.mask),
                     .bias = axes.over_scores(options.bias),
                     .band = band_of(options, q.size(-2), k.size(-2))};
  if (call.bias.has_value() && !is_floating(call.bias.dtype()))
    call.bias = call.bias.to(core::compute_type(dtype));
  if (options.key_mask.has_value()) {
    const Tensor keys =
        axes.over_scores(reshape(options.key_mask, joined(batch_of(q), {1, 1, k.size(-2)})));
    call.mask = call.mask.has_value() ? call.mask & keys : keys;
  }
  call.drop_weights(options.dropout_prob);
  if (!options.need_weights) return {axes.side_by_side(attention(call)), Tensor()};
  const Tensor weights = attention_weights(call);
  // In a trace, weights that nothing uses are never computed.
  const bool is_apart = Internals::data(weights).is_traced() && runs_whole(call);
  return {axes.side_by_side(is_apart ? attention(call) : weighted_values(weights, call.v)),
          reshape(weights, scores).to(of_weights)};
}

}  // namespace ferry
