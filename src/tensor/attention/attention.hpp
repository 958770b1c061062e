#pragma once

// The composite "attention". ir/attention.hpp has its formula.

#include "ferry/tensor.hpp"
#include "ir/attention.hpp"

namespace ferry {

struct AttentionCall {
  /// Of one dtype and rank. Heads that share k and v have size one there.
  Tensor q, k, v;
  double scale = 1;
  double cap = 0;  ///< None if 0.
  // These hold nothing, or broadcast to [batch..., queries, keys].
  Tensor mask = {}, bias = {};
  Tensor gain = {};  ///< It gets no gradient.
  std::optional<core::Attention::Band> band = {};
  bool mask_keeps_bias = false;
  core::Attention::VoidRows void_rows = core::Attention::VoidRows::zeros;
  /// For dropout: i32 [batch..., queries, 1].
  Tensor seeds = {};
  double dropout_prob = 0;

  /// Draws the seeds, and sets the gain.
  void drop_weights(double probability);
  Shape scores_shape() const;
};

/// Does the device run it whole, in memory that is linear in the lengths?
bool runs_whole(const AttentionCall& call);
Tensor attention(const AttentionCall& call);

// Its decomposition.

/// In f32 or wider, as the scores are: q . k may overflow a half where the scaled score does not.
Tensor attention_weights(const AttentionCall& call);
/// `matmul` in the dtype of `v`. The weights are f32 or f64.
Tensor weighted_values(const Tensor& weights, const Tensor& v);
/// The softmax along the last axis, with zeros for a row of -infinity.
Tensor masked_softmax(const Tensor& scores);

// With the seeds, the arguments of `core::is_dropped`.

Tensor key_numbers(const AttentionCall& call);
Tensor dropout_threshold(const AttentionCall& call);

}  // namespace ferry
