// ONNX Runtime's own operators for attention, each as ferry's composite.

#include <cmath>

#include "base/lists.hpp"
#include "ferry/padding.hpp"
#include "onnx/operators/heads.hpp"
#include "onnx/operators/quantised/codes.hpp"

namespace ferry::onnx {
namespace {

/// A scale of 0 stands for the usual one.
Tensor attended(const Tensor& q, const Tensor& k, const Tensor& v, double scale, double cap,
                const Tensor& bias) {
  const AttentionCall call =
      grouped_attention(q, k, v, scale != 0 ? scale : 1 / std::sqrt(q.size(3)), cap, bias);
  return arranged_like(ungrouped(attention(call)), {0, 0, 0});
}

Tensor after_past(const Tensor& past, const Tensor& latest) {
  return past.has_value() ? concatenate({past.to(latest.dtype()), latest}, 2) : latest;
}

/// What Attention, QAttention and MultiHeadAttention have in common.
class MaskedAttention {
 public:
  explicit MaskedAttention(Attributes& attributes)
      : heads(attributes.count("num_heads")),
        scale_(attributes.real("scale", 0)),
        filter_(attributes.real("mask_filter_value", -10000)),
        is_causal_(attributes.flag("unidirectional")) {}

  Tensor operator()(const Call& call, const Tensor& q, const Tensor& k, const Tensor& v,
                    const Tensor& past, const Tensor& mask, Tensor bias) const {
    const Tensor key = call.positions(k.size(2)), nothing = filled(widened(q), {}, 0);
    if (mask.has_value()) bias = plus_bias(where(open_keys(mask, key, q), nothing, filter_), bias);
    const int64_t earlier = past.has_value() ? past.size(-2) : 0;
    if (is_causal_ && q.size(2) > 1) {
      expect(k.size(2) == earlier + q.size(2),
             "a new key for each of {} queries, found {}. Which keys a unidirectional query would "
             "see is not defined",
             q.size(2), k.size(2) - earlier);
      const Tensor query = call.positions(q.size(2), 2) + earlier;
      bias = where(key <= query, bias.has_value() ? bias : nothing, -infinity);
    }
    return attended(q, k, v, scale_, 0, bias);
  }

  int64_t heads;

 private:
  /// A vector holds where each sample's keys end, and then perhaps where they start.
  static Tensor open_keys(const Tensor& mask, const Tensor& key, const Tensor& q) {
    const int64_t batch = q.size(0);
    if (mask.rank() == 2) return unsqueeze(unsqueeze(mask, 1), 1) > 0;
    if (mask.rank() == 3) return unsqueeze(mask, 1) > 0;
    expect(mask.shape() == Shape{batch} || mask.shape() == Shape{2 * batch},
           "a mask with 2 or 3 axes, or of {} or {} positions, found shape {}", batch, 2 * batch,
           mask.shape());
    const auto bound = [&](int64_t i) {
      return reshape(slice(mask, 0, {i * batch, (i + 1) * batch}), {batch, 1, 1, 1});
    };
    return mask.size(0) == batch ? key < bound(0) : (key < bound(0)) & (key >= bound(1));
  }

  double scale_, filter_;
  bool is_causal_;
};

/// It has its own dense layer for q, k and v, and holds the past keys and values in one tensor.
template <bool is_quantised>
Lowering prepare_attention(Attributes& attributes) {
  for (const char* name : {"do_rotary", "past_present_share_buffer"}) {
    if (attributes.flag(name)) attributes.refuse(fmt::format("with {}", name));
  }
  attributes.ignore("rotary_embedding_dim");
  const Integers sizes = attributes.sizes("qkv_hidden_sizes", 1);
  if (!sizes.empty() && sizes.size() != 3) attributes.refuse("without three qkv_hidden_sizes");
  return [=, attend = MaskedAttention(attributes)](const Call& call) -> Results {
    const Tensor all =
        is_quantised
            ? quantised_matmul({call[0], call[3], call[6]}, {call[1], call[4], call[7]}) + call[2]
            : product(call[0], call[1], {call[2]});
    expect(all.rank() == 3, "an input [batch, length, features], found shape {}", call.shape(0));
    const std::vector<Tensor> parts =
        split(all, sizes.empty() ? Integers(3, all.size(2) / 3) : sizes, 2);
    const Tensor past = call[is_quantised ? 8 : 4];
    const auto with_past = [&](int i) {
      return after_past(past.has_value() ? select(past, 0, i) : past,
                        by_heads(parts[i + 1], attend.heads));
    };
    const Tensor k = with_past(0), v = with_past(1);
    const Tensor y = attend(call, by_heads(parts[0], attend.heads), k, v, past,
                            call[is_quantised ? 5 : 3], is_quantised ? Tensor() : call[5]);
    if (call.outputs() == 1 || k.shape() != v.shape()) return y;
    return {y, stack({k, v})};
  };
}

Lowering prepare_multi_head(Attributes& attributes) {
  enum Input { queries, keys, values, biases, mask, score_bias, past_keys, past_values };
  return [attend = MaskedAttention(attributes)](const Call& call) -> Results {
    // Those that are packed together are [batch, length, heads, 2 or 3, features].
    std::vector<Tensor> parts;
    for (const Input input : {queries, keys, values}) {
      if (!call.has(input)) continue;
      if (call.shape(input).rank() != 5) parts.push_back(by_heads(call[input], attend.heads));
      if (call.shape(input).rank() == 5)
        core::extend(parts, unstack(swap_axes(call[input], 1, 2), 3));
    }
    expect(parts.size() == 3, "queries, keys and values");
    // Keys and values that come as heads are from a cache, and have had their biases.
    const size_t biased = call.has(keys) && call.shape(keys).rank() == 4 ? 1 : 3;
    for (size_t i = 0, start = 0; call.has(biases) && i < biased; ++i) {
      const int64_t size = parts[i].size(1) * parts[i].size(3), first = static_cast<int64_t>(start);
      const Tensor bias = reshape(slice(call[biases], 0, {first, first + size}),
                                  {parts[i].size(1), 1, parts[i].size(3)});
      parts[i] = (parts[i] + bias).to(parts[i].dtype());
      start += size;
    }
    const Tensor k = after_past(call[past_keys], parts[1]),
                 v = after_past(call[past_values], parts[2]);
    return {attend(call, parts[0], k, v, call[past_keys], call[mask], call[score_bias]), k, v};
  };
}

/// The samples of a batch may have pasts of different lengths, and the cache room to spare.
class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(Attributes& attributes)
      : heads_(attributes.count("num_heads")),
        kv_heads_(attributes.count("kv_num_heads")),
        window_(attributes.integer("local_window_size", -1)),
        scale_(attributes.real("scale", 0)),
        cap_(attributes.real("softcap", 0)),
        rotates_(attributes.flag("do_rotary")),
        is_interleaved_(attributes.flag("rotary_interleaved")) {
    for (const char* name :
         {"smooth_softmax", "qk_output", "kv_cache_bit_width", "sliding_window_cache"}) {
      if (attributes.integer(name, 0) > 0) attributes.refuse(fmt::format("with {}", name));
    }
    if (!attributes.flag("causal", true)) attributes.refuse("with causal = 0");
    for (const char* name : {"k_quant_type", "v_quant_type"}) attributes.choice(name, {"NONE"});
    for (const char* name : {"qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"})
      attributes.ignore(name);
    if (rotates_ && !(attributes.has_input(cosines) && attributes.has_input(sines)))
      attributes.refuse("with do_rotary, but no cos_cache and sin_cache");
  }

  Results operator()(const Call& call) const {
    std::vector<Tensor> parts =
        call.has(keys)
            ? std::vector{by_heads(call[queries], heads_), by_heads(call[keys], kv_heads_),
                          by_heads(call[values], kv_heads_)}
            : split(by_heads(call[queries], heads_ + 2 * kv_heads_), {heads_, kv_heads_, kv_heads_},
                    1);
    const int64_t batch = parts[0].size(0), count = parts[0].size(2), total = call.integer(longest);
    const int64_t room = std::max(total, call.has(past_keys) ? call[past_keys].size(2) : 0);
    expect(total >= count && total <= Attributes::largest_size,
           "a total_sequence_length from {} to {}, found {}", count, Attributes::largest_size,
           total);
    const Tensor lengths = reshape(call[last_places], {batch, 1}).to(DType::i64) + 1;
    // In a first prompt, a shorter sample is padded at its end.
    const Tensor starts = count == total ? zeros_like(lengths) : lengths - count;
    const Tensor places = starts + call.positions(count);
    for (size_t i = 0; rotates_ && i < 2; ++i) {
      const Tensor ids = call.has(position_ids) ? call[position_ids] : places;
      parts[i] = rotated(parts[i], gather(call[cosines], ids), gather(call[sines], ids),
                         2 * call[cosines].size(-1), is_interleaved_)
                     .to(parts[i].dtype());
    }
    const Tensor k = present(call, call[past_keys], parts[1], starts, total, room);
    const Tensor v = present(call, call[past_values], parts[2], starts, total, room);

    const Tensor key = call.positions(total), query = reshape(places, {batch, 1, count, 1});
    Tensor is_open = key <= query;
    if (batch > 1) is_open = is_open & (key < reshape(lengths, {batch, 1, 1, 1}));
    if (window_ > 0) is_open = is_open & (key > query - window_);
    const Tensor bias =
        call.has(score_bias) ? slice(call[score_bias], 3, {0, total}) : filled(widened(k), {}, 0);
    return {attended(parts[0], slice(k, 2, {0, total}), slice(v, 2, {0, total}), scale_, cap_,
                     where(is_open, bias, -infinity)),
            k, v};
  }

 private:
  enum Input {
    queries,
    keys,
    values,
    past_keys,
    past_values,
    last_places,
    longest,
    cosines,
    sines,
    position_ids,
    score_bias
  };

  /// The past, with the latest from each sample's start on.
  static Tensor present(const Call& call, const Tensor& past, const Tensor& latest,
                        const Tensor& starts, int64_t total, int64_t room) {
    const int64_t batch = latest.size(0), count = latest.size(2),
                  had = past.has_value() ? past.size(2) : 0;
    if (count == total) return pad_constant(latest, {0, room - count}, 0, {2});
    expect(had + count >= total, "a past of at least {} positions, found {}", total - count, had);
    if (batch == 1 && had + count == total) return after_past(past, latest);
    const Tensor offsets = call.positions(room, 2) - reshape(starts, {batch, 1, 1, 1});
    const Tensor newer =
        count == 1 ? latest : take_along_axis(latest, clip(offsets, 0, count - 1), 2);
    return where(offsets < 0, pad_constant(past.to(latest.dtype()), {0, room - had}, 0, {2}),
                 where(offsets < count, newer, 0));
  }

  int64_t heads_, kv_heads_, window_;
  double scale_, cap_;
  bool rotates_, is_interleaved_;
};

Lowering prepare_group_query(Attributes& attributes) { return GroupQueryAttention(attributes); }

Lowering prepare_rotary_embedding(Attributes& attributes) {
  if (attributes.flag("is_packed_batching")) attributes.refuse("with is_packed_batching");
  if (attributes.real("scale", 1) != 1) attributes.refuse("with a scale");
  const int64_t heads = attributes.integer("num_heads", 0);
  const int64_t given_size = attributes.integer("rotary_embedding_dim", 0);
  return [=, is_interleaved = attributes.flag("interleaved")](const Call& call) {
    const int64_t size = given_size > 0 ? given_size : 2 * call[2].size(-1);
    const Tensor x =
        by_heads(call[0], heads > 0 ? heads : call[0].size(-1) / std::max<int64_t>(size, 1));
    // A single position is that of the first token.
    const Tensor ids =
        call.shape(1).rank() == 2 ? call[1] : reshape(call[1], {1, 1}) + call.positions(x.size(2));
    const auto table = [&](size_t i) { return slice(gather(call[i], ids), -1, {0, size / 2}); };
    return arranged_like(rotated(x, table(2), table(3), size, is_interleaved), call.shape(0));
  };
}

}  // namespace

Operators microsoft_attention_operators() {
  return {
      {"com.microsoft.Attention", 0, "xwWXXX", prepare_attention<false>, 2},
      {"com.microsoft.GroupQueryAttention", 0, "xXXXXxhSSXX", prepare_group_query, 3},
      {"com.microsoft.MultiHeadAttention", 0, "xXXWXXXX", prepare_multi_head, 3},
      {"com.microsoft.QAttention", 0, "qqwssXXXX", prepare_attention<true>, 2},
      {"com.microsoft.RotaryEmbedding", 0, "xxss", prepare_rotary_embedding},
  };
}

}  // namespace ferry::onnx
