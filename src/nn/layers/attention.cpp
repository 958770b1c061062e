#include "ferry/attention.hpp"

#include "ferry/elementwise.hpp"
#include "ferry/indexing.hpp"
#include "nn/layer_support.hpp"

namespace ferry {
namespace {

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

OutputAndWeights attend(const MultiHeadAttention& layer, const std::vector<Tensor>& qkv,
                        const AttendOptions& options) {
  try {
    const auto [y, weights] =
        dot_product_attention(qkv[0], qkv[1], qkv[2],
                              {.mask = options.mask,
                               .bias = options.bias,
                               .need_weights = options.need_weights,
                               .nheads = layer.nheads,
                               .dropout_prob = layer.mode.is_training() ? layer.dropout_prob : 0,
                               .key_mask = options.key_mask,
                               .causal = options.causal,
                               .window = options.window,
                               .kv_heads = layer.kv_heads,
                               .softcap = layer.softcap});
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
  if (options.kv_heads < 0 || options.nheads % or_dims(options.kv_heads, 1) != 0)
    refuse(layer, fmt::format("kv_heads that divides the heads, found {}", options.kv_heads));
  check_probability(layer, options.dropout_prob);
  return Dense(v_dim, or_dims(options.out, dims), {.bias = options.bias, .init = options.init});
}

}  // namespace

MultiHeadAttention::MultiHeadAttention(int64_t dims, const MultiHeadAttentionOptions& options)
    : out_proj(output_projection(dims, options)),
      nheads(options.nheads),
      dropout_prob(options.dropout_prob),
      kv_heads(options.kv_heads),
      softcap(options.softcap) {
  const int64_t sharing = nheads / or_dims(kv_heads, nheads);
  const auto initial = [&](int64_t out, int64_t in, int64_t sharers) {
    return initial_weight("MultiHeadAttention", options.init,
                          {or_dims(out, dims) / sharers, or_dims(in, dims)});
  };
  const Tensor q = initial(options.qk_dim, dims, 1),
               k = initial(options.qk_dim, options.k_in, sharing),
               v = initial(options.v_dim, options.v_in, sharing);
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

OutputAndWeights MultiHeadAttention::operator()(const Tensor& q, const Tensor& k, const Tensor& v,
                                                const AttendOptions& options) const {
  const LayerScope scope(*this);
  const std::vector<Projection> by = projections_of(*this);
  return attend(
      *this, {projected(*this, q, by[0]), projected(*this, k, by[1]), projected(*this, v, by[2])},
      options);
}

OutputAndWeights MultiHeadAttention::operator()(const Tensor& q, const Tensor& kv,
                                                const AttendOptions& options) const {
  return (*this)(q, kv, kv, options);
}

OutputAndWeights MultiHeadAttention::operator()(const Tensor& x,
                                                const AttendOptions& options) const {
  const LayerScope scope(*this);
  if (!in_proj_weight.has_value()) return (*this)(x, x, x, options);
  const int64_t dims = in_proj_weight.size(1);
  const Tensor all = projected(*this, x, {in_proj_weight, value_if_any(in_proj_bias)});
  return attend(*this, split(all, {dims, dims, dims}, -1), options);
}

std::string MultiHeadAttention::description() const {
  const Param& first = in_proj_weight.has_value() ? in_proj_weight : q_proj_weight;
  return fmt::format("MultiHeadAttention({}, {} heads)", first.size(1), nheads);
}

TransformerBlock::TransformerBlock(int64_t dims, const TransformerBlockOptions& options)
    : self_attn(dims, {.nheads = options.nheads,
                       .bias = options.bias,
                       .dropout_prob = options.dropout_prob,
                       .kv_heads = options.kv_heads,
                       .softcap = options.softcap}),
      linear1(dims, or_dims(options.hidden, 4 * dims),
              {.activation = options.activation, .bias = options.bias}),
      linear2(linear1.weight.size(0), dims, {.bias = options.bias}),
      norm1(dims, {.eps = options.eps}),
      norm2(dims, {.eps = options.eps}),
      dropout(options.dropout_prob),
      causal(options.causal),
      norm_first(options.norm_first),
      window(options.window) {}

Tensor TransformerBlock::operator()(const Tensor& x, const AttendOptions& options) const {
  const LayerScope scope(*this);
  check_last_axis(*this, x, linear1.weight.size(1));
  if (x.rank() < 2) {
    refuse(description(), fmt::format("[batch..., length, features], found shape {}", x.shape()));
  }
  AttendOptions all = options;
  all.need_weights = false;
  all.causal = causal || options.causal;
  if (window != 0) all.window = options.window == 0 ? window : std::min(window, options.window);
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
