#pragma once

// The parts of a decoder that attention.hpp leaves out. Sequences are [batch..., length, features].

#include "ferry/attention.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

struct RotaryPositionsOptions {
  double base = 10000;
  /// Pairs neighbouring features, as GPT-J does. Otherwise a head's two halves pair up, as Llama's
  /// do.
  bool interleaved = false;
};

/// Rotary embeddings (RoPE): in each head, pair i of features turns by position * frequencies[i].
/// x, y: [batch..., length, heads * head_size]. positions: integers that broadcast to
/// [batch..., length], by default 0, 1, ...
/// frequencies: [head_size / 2], at first base^(-2i / head_size).
struct RotaryPositions {
  State frequencies;
  bool interleaved;
  FERRY_LAYER(frequencies)

  explicit RotaryPositions(int64_t head_size, const RotaryPositionsOptions& options = {});
  Tensor operator()(const Tensor& x) const;
  Tensor operator()(const Tensor& x, const Tensor& positions) const;
  std::string description() const;
};

/// One attention layer's keys and values so far. Under `compile` they are written in place.
/// keys, values: [batch..., capacity, features].
struct KeyValueCache {
  State keys, values;
  FERRY_LAYER(keys, values)

  /// Of that shape, with the dtype and device of `like`.
  KeyValueCache(const Shape& shape, const Tensor& like);

  /// Writes k and v from position `start` on, and gives `dot_product_attention(q, ...).y` over the
  /// cache, in which each query stands where its own key does and attends to no later one.
  /// `start` is an integer, or a tensor of one. Masks and biases span the whole capacity.
  Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v, const TensorOrNumber& start,
                const AttentionOptions& options = {}) const;
};

}  // namespace ferry
FERRY_EXPORT_END
