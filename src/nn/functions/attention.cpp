#include "nn/functions/attention.hpp"

#include <cmath>
#include <limits>

#include "ferry/elementwise.hpp"
#include "ferry/gradient.hpp"
#include "ferry/indexing.hpp"
#include "ir/layout.hpp"
#include "nn/layer_support.hpp"
#include "tensor/data.hpp"
#include "tensor/ops/attention.hpp"
#include "tensor/ops/composite.hpp"
#include "tensor/ops/products.hpp"
#include "tensor/ops/promotion.hpp"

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

/// Attention over heads that have been split: [batch..., heads, length, features].
class Heads {
 public:
  /// `packed` holds nothing, or is what q, k and v are the three parts of, along the last axis.
  Heads(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options,
        const Tensor& packed, std::optional<double> scale)
      : q_(split_heads(q, options.nheads)),
        k_(split_heads(k, options.nheads)),
        v_(split_heads(v, options.nheads)),
        packed_(packed),
        options_(options),
        batch_(batch_of(q)),
        scale_(scale.value_or(1 / std::sqrt(std::max<int64_t>(q_.size(-1), 1)))),
        dtype_(product_dtype(q.dtype(), k.dtype())) {
    const Shape scores = joined(batch_, {options.nheads, q.size(-2), k.size(-2)});
    if (options.bias.has_value()) check_against_scores("bias", options.bias, scores);
    if (!options.mask.has_value()) return;
    check_mask(options.mask);
    check_against_scores("mask", options.mask, scores);
  }

  OutputAndWeights attend() const {
    Tensor shares;
    // It may refer to this, since `fused` records a gradient of its own.
    const auto decomposition = [&](const std::vector<Tensor>& qkv) {
      shares = weights(qkv[0], qkv[1]);
      return weighted_values(shares, qkv[2]);
    };
    const std::vector<Tensor> qkv = {q_.to(dtype_), k_.to(dtype_),
                                     v_.to(product_dtype(dtype_, v_.dtype()))};
    // In a trace, weights that nothing uses are never computed.
    const bool weights_are_free = !options_.need_weights || Internals::data(q_).is_traced();
    const Tensor y = weights_are_free && options_.dropout_prob == 0
                         ? apply_composite({attention_composite(qkv[0], qkv[1], scale_), qkv,
                                            decomposition, [&] { return fused(qkv); }})
                         : decomposition(qkv);
    if (!options_.need_weights) return {joined_heads(y), Tensor()};
    return {joined_heads(y), (shares.has_value() ? shares : weights(qkv[0], qkv[1])).to(dtype_)};
  }

 private:
  /// In f32 or wider, as the scores are: q . k may overflow a half where the scaled score does not.
  Tensor weights(const Tensor& q, const Tensor& k) const {
    Tensor scores = matmul_with(q, swap_axes(k, -1, -2), {.is_wide = true}) * scale_;
    if (options_.bias.has_value()) scores += options_.bias.to(scores.dtype());
    if (options_.mask.has_value()) scores = where(options_.mask, scores, -infinity);
    const bool can_be_shut = options_.mask.has_value() || options_.bias.has_value();
    const Tensor shares = can_be_shut ? masked_softmax(scores) : softmax(scores);
    return dropout(shares, options_.dropout_prob);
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

  Tensor fused(const std::vector<Tensor>& qkv) const {
    const int64_t batch = batch_.elements(), heads = options_.nheads, features = q_.size(-1);
    if (packed_.has_value()) {
      const Tensor parts = reshape(packed_.to(dtype_), {batch, q_.size(-2), 3, heads, features});
      return fused_attention(permute(parts, {0, 3, 1, 2, 4}), offsets(), scale_);
    }
    const auto batched = [&](const Tensor& x) {
      return reshape(x, {batch, heads, x.size(-2), features});
    };
    return fused_attention(batched(qkv[0]), batched(qkv[1]), batched(qkv[2]), offsets(), scale_);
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

}  // namespace

void check_mask(const Tensor& mask) {
  if (mask.dtype() == DType::boolean) return;
  refuse("dot_product_attention",
         fmt::format("a boolean mask, in which true means attend, found {}. Pass scores to add as "
                     "the bias",
                     mask.dtype()));
}

OutputAndWeights attend_to(const Tensor& q, const Tensor& k, const Tensor& v,
                           const AttentionOptions& options, const Tensor& packed,
                           std::optional<double> scale) {
  check_sequences(q, k, v, options.nheads);
  return Heads(q, k, v, options, packed, scale).attend();
}

Tensor batched_mul(const Tensor& a, const Tensor& b) { return matmul(a, b); }

Tensor make_causal_mask(const Tensor& x, int axis) {
  const Tensor places = positions(x, x.size(axis));
  return places <= unsqueeze(places, 1);
}

OutputAndWeights dot_product_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                       const AttentionOptions& options) {
  return attend_to(q, k, v, options, {});
}

}  // namespace ferry
