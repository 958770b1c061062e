#include "ferry/attention.hpp"

#include <cmath>
#include <limits>

#include "ferry/elementwise.hpp"
#include "ferry/gradient.hpp"
#include "ferry/indexing.hpp"
#include "nn/layer_support.hpp"
#include "nn/precision.hpp"
#include "ops/layout.hpp"
#include "tensor/attention.hpp"
#include "tensor/data.hpp"
#include "tensor/promotion.hpp"

namespace ferry {
namespace {

using core::joined;
using core::subshape;

constexpr double infinity = std::numeric_limits<double>::infinity();

Shape batch_of(const Tensor& x) { return subshape(x.shape(), 0, x.rank() - 2); }

/// [batch..., length, features] as [batch..., heads, length, features / heads].
Tensor split_heads(const Tensor& x, int64_t heads) {
  return swap_axes(reshape(x, joined(batch_of(x), {x.size(-2), heads, x.size(-1) / heads})), -2,
                   -3);
}

void check_sequences(const Tensor& q, const Tensor& k, const Tensor& v, int64_t heads) {
  const auto require = [&](bool holds, const std::string& expectation) {
    if (holds) return;
    refuse("dot_product_attention", fmt::format("{}, found q {}, k {} and v {}", expectation,
                                                q.shape(), k.shape(), v.shape()));
  };
  require(q.rank() >= 2 && k.rank() >= 2 && v.rank() >= 2, "[batch..., length, features]");
  require(batch_of(q) == batch_of(k) && batch_of(k) == batch_of(v), "the same batch axes");
  require(q.size(-1) == k.size(-1), "as many features in q as in k");
  require(k.size(-2) == v.size(-2), "as many keys as values");
  if (heads < 1 || q.size(-1) % heads != 0 || v.size(-1) % heads != 0) {
    require(false, fmt::format("features that {} heads divide", heads));
  }
}

void check_against_scores(const char* what, const Tensor& x, const Shape& scores) {
  if (core::broadcast_shapes(x.shape(), scores) == scores) return;
  refuse("dot_product_attention",
         fmt::format("a {} that broadcasts to [batch..., heads, queries, keys] = {}, found {}",
                     what, scores, x.shape()));
}

void check_mask(const Tensor& mask) {
  if (mask.dtype() == DType::boolean) return;
  refuse("dot_product_attention",
         fmt::format("a boolean mask, in which true means attend, found {}. Pass scores to add as "
                     "the bias",
                     mask.dtype()));
}

/// Attention over heads that have been split: [batch..., heads, length, features].
class Heads {
 public:
  /// `packed` holds nothing, or is what q, k and v are the three parts of, along the last axis.
  Heads(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options,
        const Tensor& packed)
      : q_(split_heads(q, options.nheads)),
        k_(split_heads(k, options.nheads)),
        v_(split_heads(v, options.nheads)),
        packed_(packed),
        options_(options),
        batch_(batch_of(q)),
        scale_(1 / std::sqrt(std::max<int64_t>(q_.size(-1), 1))),
        dtype_(product_dtype(q.dtype(), k.dtype())) {
    const Shape scores = joined(batch_, {options.nheads, q.size(-2), k.size(-2)});
    if (options.bias.has_value()) check_against_scores("bias", options.bias, scores);
    if (!options.mask.has_value()) return;
    check_mask(options.mask);
    check_against_scores("mask", options.mask, scores);
  }

  Attention attend() const {
    // In a trace, weights that nothing uses are never computed.
    const bool weights_are_free = !options_.need_weights || Internals::data(q_).is_traced();
    if (weights_are_free && can_fuse()) {
      return {joined_heads(fused()), options_.need_weights ? weights() : Tensor()};
    }
    const Tensor shares = weights();
    return {joined_heads(matmul(shares, v_)), options_.need_weights ? shares : Tensor()};
  }

 private:
  Tensor weights() const {
    const Tensor products = matmul(q_, swap_axes(k_, -1, -2));
    Tensor scores = widened(products) * scale_;
    if (options_.bias.has_value()) scores += options_.bias;
    if (options_.mask.has_value()) scores = where(options_.mask, scores, -infinity);
    const bool can_be_shut = options_.mask.has_value() || options_.bias.has_value();
    const Tensor shares = can_be_shut ? masked_softmax(scores) : softmax(scores);
    return dropout(shares, options_.dropout_prob).to(products.dtype());
  }

  bool can_fuse() const {
    return options_.dropout_prob == 0 && q_.size(-1) == v_.size(-1) && q_.elements() > 0 &&
           k_.elements() > 0 && product_dtype(dtype_, v_.dtype()) == dtype_ &&
           has_fused_attention(q_.device(), dtype_, q_.size(-1));
  }

  /// The bias and the mask in one, with one batch axis. It holds nothing if there is neither.
  Tensor offsets() const {
    Tensor sum = options_.bias.has_value() ? options_.bias.to(DType::f32) : Tensor();
    if (options_.mask.has_value()) {
      sum = where(options_.mask, sum.has_value() ? sum : TensorOrNumber(0.0), -infinity)
                .to(DType::f32);
    }
    if (!sum.has_value()) return sum;
    const Shape padded = joined(core::repeated(batch_.rank() + 3 - sum.rank(), 1), sum.shape());
    const Shape own = subshape(padded, batch_.rank(), padded.rank());
    if (sum.elements() > own.elements()) sum = broadcast_to(sum, joined(batch_, own));
    return reshape(sum, joined({-1}, own));
  }

  Tensor fused() const {
    const int64_t batch = batch_.elements(), heads = options_.nheads, features = q_.size(-1);
    if (packed_.has_value()) {
      const Tensor parts = reshape(packed_.to(dtype_), {batch, q_.size(-2), 3, heads, features});
      return fused_attention(permute(parts, {0, 3, 1, 2, 4}), offsets(), scale_);
    }
    const auto batched = [&](const Tensor& x) {
      return reshape(x.to(dtype_), {batch, heads, x.size(-2), features});
    };
    return fused_attention(batched(q_), batched(k_), batched(v_), offsets(), scale_);
  }

  Tensor joined_heads(const Tensor& y) const {
    return reshape(swap_axes(y, -2, -3),
                   joined(batch_, {q_.size(-2), options_.nheads * v_.size(-1)}));
  }

  Tensor q_, k_, v_, packed_;
  const AttentionOptions& options_;
  Shape batch_;
  double scale_;
  DType dtype_;
};

Attention attend_to(const Tensor& q, const Tensor& k, const Tensor& v,
                    const AttentionOptions& options, const Tensor& packed) {
  check_sequences(q, k, v, options.nheads);
  return Heads(q, k, v, options, packed).attend();
}

int64_t or_dims(int64_t size, int64_t dims) { return size == 0 ? dims : size; }

/// The weight and bias of the projection of q, k or v.
struct Projection {
  Tensor weight, bias;
};

std::vector<Projection> projections_of(const MultiHeadAttention& layer) {
  const int64_t dims = layer.out_proj.weight.size(1);
  const std::vector<Tensor> weights =
      layer.in_proj_weight.has_value()
          ? split(layer.in_proj_weight, {dims, dims, dims})
          : std::vector<Tensor>{layer.q_proj_weight, layer.k_proj_weight, layer.v_proj_weight};
  std::vector<Tensor> biases(3);
  if (layer.in_proj_bias.has_value()) {
    biases =
        split(layer.in_proj_bias, {weights[0].size(0), weights[1].size(0), weights[2].size(0)});
  }
  return {{weights[0], biases[0]}, {weights[1], biases[1]}, {weights[2], biases[2]}};
}

Tensor projected(const MultiHeadAttention& layer, const Tensor& x, const Projection& by) {
  check_last_axis(layer, x, by.weight.size(1));
  return affine_map(x, by.weight, by.bias);
}

Attention attend(const MultiHeadAttention& layer, const std::vector<Tensor>& qkv,
                 const AttentionMask& masking, const Tensor& packed = {}) {
  const double dropout_prob = layer.mode.is_training() ? layer.dropout_prob : 0;
  try {
    const auto [y, weights] = attend_to(
        qkv[0], qkv[1], qkv[2],
        {masking.mask, masking.bias, layer.nheads, dropout_prob, masking.need_weights}, packed);
    return {layer.out_proj(y), weights};
  } catch (const ShapeError& error) {
    throw ShapeError(fmt::format("{}: {}", layer.description(), error.what()));
  }
}

/// The layer's output projection, once its sizes are known to fit together.
Dense output_projection(int64_t dims, const MultiHeadAttentionOptions& options) {
  const int64_t v_dim = or_dims(options.v_dim, dims), qk_dim = or_dims(options.qk_dim, dims);
  const std::string layer = fmt::format("MultiHeadAttention({}, {} heads)", dims, options.nheads);
  if (dims < 1 || qk_dim < 1 || v_dim < 1) refuse(layer, "sizes of at least 1");
  if (options.nheads < 1 || qk_dim % options.nheads != 0 || v_dim % options.nheads != 0) {
    refuse(layer, "a number of heads that divides the projected features. Set nheads");
  }
  check_probability(layer, options.dropout_prob);
  return Dense(v_dim, or_dims(options.out, dims), {.bias = options.bias, .init = options.init});
}

}  // namespace

Tensor batched_mul(const Tensor& a, const Tensor& b) { return matmul(a, b); }

Tensor make_causal_mask(const Tensor& x, int axis) {
  const Tensor places = positions(x, x.size(axis));
  return places <= unsqueeze(places, 1);
}

Attention dot_product_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                const AttentionOptions& options) {
  return attend_to(q, k, v, options, {});
}

MultiHeadAttention::MultiHeadAttention(int64_t dims, const MultiHeadAttentionOptions& options)
    : out_proj(output_projection(dims, options)),
      nheads(options.nheads),
      dropout_prob(options.dropout_prob) {
  const auto initial = [&](int64_t out, int64_t in) {
    return initial_weight("MultiHeadAttention", options.init,
                          {or_dims(out, dims), or_dims(in, dims)});
  };
  const Tensor q = initial(options.qk_dim, dims), k = initial(options.qk_dim, options.k_in),
               v = initial(options.v_dim, options.v_in);
  const Shape square = {dims, dims};
  if (q.shape() == square && k.shape() == square && v.shape() == square) {
    in_proj_weight = Param(concatenate({q, k, v}));
  } else {
    q_proj_weight = Param(q);
    k_proj_weight = Param(k);
    v_proj_weight = Param(v);
  }
  if (options.bias) in_proj_bias = zero_bias(q, q.size(0) + k.size(0) + v.size(0));
}

Attention MultiHeadAttention::operator()(const Tensor& q, const Tensor& k, const Tensor& v,
                                         const AttentionMask& masking) const {
  const std::vector<Projection> by = projections_of(*this);
  return attend(
      *this, {projected(*this, q, by[0]), projected(*this, k, by[1]), projected(*this, v, by[2])},
      masking);
}

Attention MultiHeadAttention::operator()(const Tensor& q, const Tensor& kv,
                                         const AttentionMask& masking) const {
  return (*this)(q, kv, kv, masking);
}

Attention MultiHeadAttention::operator()(const Tensor& x, const AttentionMask& masking) const {
  if (!in_proj_weight.has_value()) return (*this)(x, x, x, masking);
  const int64_t dims = in_proj_weight.size(1);
  const Tensor all = projected(*this, x, {in_proj_weight, value_if_any(in_proj_bias)});
  return attend(*this, split(all, {dims, dims, dims}, -1), masking, all);
}

std::string MultiHeadAttention::description() const {
  const Param& first = in_proj_weight.has_value() ? in_proj_weight : q_proj_weight;
  return fmt::format("MultiHeadAttention({}, {} heads)", first.size(1), nheads);
}

TransformerBlock::TransformerBlock(int64_t dims, const TransformerBlockOptions& options)
    : self_attn(
          dims,
          {.nheads = options.nheads, .bias = options.bias, .dropout_prob = options.dropout_prob}),
      linear1(dims, or_dims(options.hidden, 4 * dims),
              {.activation = options.activation, .bias = options.bias}),
      linear2(linear1.weight.size(0), dims, {.bias = options.bias}),
      norm1(dims, {.eps = options.eps}),
      norm2(dims, {.eps = options.eps}),
      dropout(options.dropout_prob),
      causal(options.causal),
      norm_first(options.norm_first) {}

Tensor TransformerBlock::operator()(const Tensor& x, const AttentionMask& masking) const {
  check_last_axis(*this, x, linear1.weight.size(1));
  if (x.rank() < 2) {
    refuse(description(), fmt::format("[batch..., length, features], found shape {}", x.shape()));
  }
  AttentionMask all = masking;
  all.need_weights = false;
  if (causal) {
    all.mask = make_causal_mask(x);
    if (masking.mask.has_value()) {
      check_mask(masking.mask);
      all.mask = all.mask & masking.mask;
    }
  }
  const auto attention = [&](const Tensor& h) { return dropout(self_attn(h, all).y); };
  const auto dense = [&](const Tensor& h) { return dropout(linear2(dropout(linear1(h)))); };
  if (norm_first) {
    const Tensor h = x + attention(norm1(x));
    return h + dense(norm2(h));
  }
  const Tensor h = norm1(x + attention(x));
  return norm2(h + dense(h));
}

std::string TransformerBlock::description() const {
  return Description("TransformerBlock", fmt::to_string(linear1.weight.size(1)))
      .note(causal, "causal")
      .text();
}

}  // namespace ferry
