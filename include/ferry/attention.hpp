#pragma once

// Sequences are [batch..., length, features].

#include <optional>

#include "ferry/dropout.hpp"
#include "ferry/export.hpp"
#include "ferry/layers.hpp"
#include "ferry/normalisation.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// `matmul` of [batch..., m, k] and [batch..., k, n], under NNlib's name.
Tensor batched_mul(const Tensor& a, const Tensor& b);

/// Boolean [length, length] on x's device, true where the key is not after the query.
/// The length is that of `axis`.
Tensor make_causal_mask(const Tensor& x, int axis = -2);

/// What each call of an attention layer may be given.
struct AttendOptions {
  // Both broadcast to [batch..., heads, queries, keys].
  Tensor mask = {};  ///< Boolean: true means attend.
  Tensor bias = {};  ///< Added to the scores.
  /// If not, the result's `weights` holds nothing, and memory is linear in the length. It is so in
  /// `compile` too if nothing uses them.
  bool need_weights = true;
  /// For padding: boolean [batch..., keys], true for the keys that count.
  Tensor key_mask = {};
  // For these two, the last query stands where the last key does.
  bool causal = false;  ///< No query attends to a later key.
  int64_t window = 0;   ///< Unless it is 0, a query attends only to keys that are less far away.
};

struct AttentionOptions {
  // These three are as in AttendOptions.
  Tensor mask = {};
  Tensor bias = {};
  bool need_weights = true;
  int64_t nheads = 1;
  double dropout_prob = 0;  ///< Of the weights, whether in training or not.
  // And so are these.
  Tensor key_mask = {};
  bool causal = false;
  int64_t window = 0;
  /// The heads of k and v, each of which serves as many neighbouring heads of q. 0 is `nheads`.
  int64_t kv_heads = 0;
  double softcap = 0;  ///< Unless it is 0, a score s becomes softcap * tanh(s / softcap).
  std::optional<double> scale = {};  ///< In place of 1 / sqrt(d).
};

struct OutputAndWeights {
  Tensor y;        ///< [batch..., queries, features]
  Tensor weights;  ///< [batch..., heads, queries, keys]

  auto ferry_members() { return std::tie(y, weights); }
};

/// Splits the features into heads of size d, and gives for each
/// weights = softmax(q * transpose(k) / sqrt(d) + bias) and y = weights * v.
/// q: [batch..., queries, f]. k: [batch..., keys, f]. v: [batch..., keys, features].
/// With fewer `kv_heads`, k and v have fewer features in proportion.
/// A query that may attend to no key has weights, output and gradient 0.
OutputAndWeights dot_product_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                       const AttentionOptions& options = {});

/// A size of 0 stands for the layer's `dims`.
struct MultiHeadAttentionOptions {
  int64_t nheads = 8;
  bool bias = false;
  Init init = glorot_uniform;
  double dropout_prob = 0;  ///< Of the attention weights, in training.
  int64_t k_in = 0;         ///< The features of the keys that it is given.
  int64_t v_in = 0;         ///< Those of the values.
  int64_t qk_dim = 0;       ///< The features of the projected queries and keys, over all heads.
  int64_t v_dim = 0;        ///< Those of the projected values.
  int64_t out = 0;
  // As in AttentionOptions. Fewer `kv_heads` make the projections of k and v that much smaller.
  int64_t kv_heads = 0;
  double softcap = 0;
};

/// y = out_proj(dot_product_attention(projections of q, k and v).y)
/// q: [batch..., queries, dims]. k, v: [batch..., keys, k_in or v_in]. y: [batch..., queries, out].
/// in_proj_weight: [3 * dims, dims] stacks the three projections. If their shapes differ it is
/// empty, and there are q_proj_weight: [qk_dim, dims], k_proj_weight: [qk_dim, k_in] and
/// v_proj_weight: [v_dim, v_in] instead. in_proj_bias: [2 * qk_dim + v_dim].
struct MultiHeadAttention {
  Param in_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight, in_proj_bias;
  Dense out_proj;
  ModeSwitch mode;
  int64_t nheads;
  double dropout_prob;
  int64_t kv_heads;
  double softcap;
  FERRY_LAYER(in_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight, in_proj_bias, out_proj,
              mode)

  explicit MultiHeadAttention(int64_t dims, const MultiHeadAttentionOptions& options = {});
  OutputAndWeights operator()(const Tensor& q, const Tensor& k, const Tensor& v,
                              const AttendOptions& options = {}) const;
  /// The keys are the values too.
  OutputAndWeights operator()(const Tensor& q, const Tensor& kv,
                              const AttendOptions& options = {}) const;
  /// Self-attention.
  OutputAndWeights operator()(const Tensor& x, const AttendOptions& options = {}) const;
  std::string description() const;
};

struct TransformerBlockOptions {
  int64_t nheads = 8;
  int64_t hidden = 0;  ///< The width between the dense layers; by default 4 * dims.
  Activation activation = gelu;
  double dropout_prob = 0;
  bool causal = false;     ///< No position attends to a later one.
  bool norm_first = true;  ///< If false, each norm follows its sum: h = norm1(x + self_attn(x)).
  bool bias = true;        ///< Of the projections and dense layers.
  double eps = 1e-5;
  // As in AttentionOptions.
  int64_t window = 0;
  int64_t kv_heads = 0;
  double softcap = 0;
};

/// h = x + self_attn(norm1(x)), then y = h + linear2(activation(linear1(norm2(h)))).
/// Dropout acts on the attention weights, after the activation, and before each sum.
/// x, y: [batch..., length, dims]. The names are those of PyTorch's TransformerEncoderLayer.
struct TransformerBlock {
  MultiHeadAttention self_attn;
  Dense linear1, linear2;
  LayerNorm norm1, norm2;
  Dropout dropout;
  bool causal, norm_first;
  int64_t window;
  FERRY_LAYER(self_attn, linear1, linear2, norm1, norm2, dropout)

  explicit TransformerBlock(int64_t dims, const TransformerBlockOptions& options = {});
  Tensor operator()(const Tensor& x, const AttendOptions& options = {}) const;
  std::string description() const;
};

}  // namespace ferry
FERRY_EXPORT_END
