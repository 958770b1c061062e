#include <cmath>

#include "ferry/padding.hpp"
#include "onnx/lowering.hpp"
#include "tensor/attention/attention.hpp"
#include "tensor/ops/promotion.hpp"

namespace ferry::onnx {
namespace {

/// [batch, heads, length, features], from that or from [batch, length, heads * features].
Tensor by_heads(const Tensor& x, int64_t heads) {
  if (x.rank() == 4) return x;
  expect(x.rank() == 3 && heads > 0, "4 axes, or 3 and a number of heads, found {}", x.shape());
  return swap_axes(reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), 1, 2);
}

Tensor arranged_like(const Tensor& y, const Shape& input) {
  if (input.rank() == 4) return y;
  return reshape(swap_axes(y, 1, 2), {y.size(0), y.size(2), y.size(1) * y.size(3)});
}

/// [batch, heads, ...] as [batch, groups, the heads of each, ...]. Size one stays so along both.
Tensor grouped(const Tensor& given, int64_t groups) {
  const Tensor x =
      reshape(given, joined(core::repeated(std::max(4 - given.rank(), 0), 1), given.shape()));
  const int64_t outer = std::min(groups, x.size(1));
  return reshape(x, {x.size(0), outer, x.size(1) / outer, x.size(2), x.size(3)});
}

Tensor ungrouped(const Tensor& x) {
  return reshape(x, {x.size(0), x.size(1) * x.size(2), x.size(3), x.size(4)});
}

class Attention {
 public:
  explicit Attention(Attributes& attributes)
      : q_heads_(attributes.integer("q_num_heads", 0)),
        kv_heads_(attributes.integer("kv_num_heads", 0)),
        keys_before_(attributes.integer("left_window_size", -1)),
        keys_after_(attributes.integer("right_window_size", -1)),
        shown_stage_(attributes.integer("qk_matmul_output_mode", 0)),
        scale_(attributes.real("scale", NAN)),
        cap_(attributes.real("softcap", 0)),
        shows_scores_(attributes.has_output(3)),
        pads_any_mask_(attributes.opset() >= 24) {
    attributes.ignore("softmax_precision");
    if (attributes.flag("is_causal")) keys_after_ = 0;
    if (shown_stage_ < 0 || shown_stage_ > 3) {
      attributes.refuse(fmt::format("with qk_matmul_output_mode = {}", shown_stage_));
    }
  }

  Results operator()(const Call& call) const {
    const auto with_past = [&](Input now, Input past) {
      const Tensor latest = by_heads(call[now], kv_heads_);
      return call.has(past) ? concatenate({call[past].to(latest.dtype()), latest}, 2) : latest;
    };
    const Tensor q = by_heads(call[queries], q_heads_);
    const Tensor all_keys = with_past(keys, past_keys), all_values = with_past(values, past_values);
    const int64_t groups = all_keys.size(1);
    expect(groups > 0 && q.size(1) > 0 && q.size(1) % groups == 0,
           "a number of heads that divides {}, found {}", q.size(1), groups);
    expect(subshape(all_keys.shape(), 0, 3) == subshape(all_values.shape(), 0, 3) &&
               all_keys.size(0) == q.size(0) && all_keys.size(3) == q.size(3),
           "queries, keys and values that fit together, found {}, {} and {}", q.shape(),
           all_keys.shape(), all_values.shape());
    const DType dtype = promoted(q.dtype(), promoted(all_keys.dtype(), all_values.dtype()));
    const double scale = std::isnan(scale_) ? 1 / std::sqrt(q.size(3)) : scale_;
    AttentionCall all{.q = grouped(q.to(dtype), groups),
                      .k = grouped(all_keys.to(dtype), groups),
                      .v = grouped(all_values.to(dtype), groups),
                      .scale = cap_ > 0 ? scale / cap_ : scale,
                      .cap = std::max(cap_, 0.0)};
    if (const Tensor bias = bias_for(call, q, all_keys.size(2)); bias.has_value()) {
      const Shape scores = joined(subshape(q.shape(), 0, 3), {all_keys.size(2)});
      expect(core::broadcast_shapes(bias.shape(), scores) == scores,
             "a mask that broadcasts to {}, found {}", scores, bias.shape());
      all.bias = grouped(bias, groups);
    }
    const Tensor y = arranged_like(ungrouped(attention(all)).to(q.dtype()), call.shape(queries));
    if (!shows_scores_) return {y, all_keys, all_values};
    Tensor shown = product(all.q, swap_axes(all.k, 3, 4), {.is_wide = true}) * scale;
    if (shown_stage_ >= 1 && cap_ > 0) shown = cap_ * tanh(shown / cap_);
    if (shown_stage_ >= 2 && all.bias.has_value()) shown += all.bias;
    if (shown_stage_ == 3) shown = masked_softmax(shown);
    return {y, all_keys, all_values, ungrouped(shown).to(q.dtype())};
  }

 private:
  enum Input { queries, keys, values, mask, past_keys, past_values, lengths };

  /// What is added to the scores. It holds nothing if every key is open to every query.
  Tensor bias_for(const Call& call, const Tensor& q, int64_t key_count) const {
    Tensor bias;
    const auto keep_to = [&](const Tensor& is_open) {
      bias = where(is_open, bias.has_value() ? bias : filled(q, {}, 0), -infinity);
    };
    if (call.has(mask)) {
      call.dtype(mask) == DType::boolean ? keep_to(call[mask]) : void(bias = call[mask]);
      if (bias.rank() > 0 && (pads_any_mask_ || bias.size(-1) != 1)) {
        bias = pad_constant(bias, {0, key_count - bias.size(-1)}, -infinity, {-1});
      }
    }
    const Tensor key = call.positions(key_count);
    Tensor query =
        call.positions(q.size(2), 2) + (call.has(past_keys) ? call[past_keys].size(2) : 0);
    if (call.has(lengths)) {
      const Tensor length = reshape(call[lengths], {q.size(0), 1, 1, 1});
      keep_to(key < length);
      query += length - q.size(2);
    }
    if (keys_before_ >= 0) keep_to(query - key <= keys_before_);
    if (keys_after_ >= 0) keep_to(key - query <= keys_after_);
    return bias;
  }

  int64_t q_heads_, kv_heads_, keys_before_, keys_after_, shown_stage_;
  double scale_, cap_;
  bool shows_scores_;
  bool pads_any_mask_;  ///< Otherwise one with a single column broadcasts along the keys.
};

Lowering prepare_attention(Attributes& attributes) { return Attention(attributes); }

Lowering prepare_rotary_embedding(Attributes& attributes) {
  const int64_t heads = attributes.integer("num_heads", 0);
  const int64_t given_size = attributes.integer("rotary_embedding_dim", 0);
  return [=, is_interleaved = attributes.flag("interleaved")](const Call& call) {
    const Tensor x = by_heads(call[0], heads);
    const int64_t size = given_size > 0 ? given_size : x.size(3), half = size / 2;
    const auto table = [&](size_t i) {
      const Tensor rows = call.has(3) ? gather(call[i], call[3]) : call[i];
      expect(rows.rank() == 3 && rows.size(2) == half, "angles [batch, length, {}], found {}", half,
             rows.shape());
      return unsqueeze(rows, 1);
    };
    const Tensor cosine = table(1), sine = table(2);
    const Tensor a = slice(x, 3, is_interleaved ? SliceOptions{0, size, 2} : SliceOptions{0, half});
    const Tensor b =
        slice(x, 3, is_interleaved ? SliceOptions{1, size, 2} : SliceOptions{half, size});
    const Tensor pairs =
        stack({cosine * a - sine * b, sine * a + cosine * b}, is_interleaved ? 4 : 3);
    const Tensor turned = reshape(pairs, joined(subshape(x.shape(), 0, 3), {size}));
    return arranged_like(concatenate({turned, slice(x, 3, {size})}, 3), call.shape(0));
  };
}

}  // namespace

Operators attention_operators() {
  return {
      {"Attention", 23, "xxxXXXX", prepare_attention, 4},
      {"RotaryEmbedding", 23, "xssX", prepare_rotary_embedding},
  };
}

}  // namespace ferry::onnx
