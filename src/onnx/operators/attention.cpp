#include <cmath>

#include "ferry/padding.hpp"
#include "onnx/operators/heads.hpp"

namespace ferry::onnx {
namespace {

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
    const double scale = std::isnan(scale_) ? 1 / std::sqrt(q.size(3)) : scale_;
    const AttentionCall all = grouped_attention(q, all_keys, all_values, scale, cap_,
                                                bias_for(call, q, all_keys.size(2)));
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
    const auto table = [&](size_t i) { return call.has(3) ? gather(call[i], call[3]) : call[i]; };
    return arranged_like(
        rotated(x, table(1), table(2), given_size > 0 ? given_size : x.size(3), is_interleaved),
        call.shape(0));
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
