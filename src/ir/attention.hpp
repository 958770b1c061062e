#pragma once

// What the attention composites mean, for every device's kernels. With p the product of a query and
// a key,
//
//   score  = mask ? cap * tanh(scale * p) + bias : -infinity     or scale * p without a cap
//   result = (softmax(score) * gain) v                           over the keys inside the band
//
// q is [batch..., queries, features], k is [batch..., keys, features] and v is [batch..., keys,
// its own features]; heads that share keys have a stride of 0. The prologues broadcast to
// [batch..., queries, keys].

#include <cmath>
#include "ir/problem.hpp"

namespace ferry::core {

/// The attributes of those composites.
struct Attention {
  /// Its parts are the result and, for a gradient, the statistics.
  static constexpr std::string_view forward = "attention";
  /// Its first parts are the gradients of q, k and v.
  static constexpr std::string_view backward = "attention gradient";
  /// Its part is [splits, the bias's batch..., rows, columns], whose sum over what the bias lacks
  /// is its gradient. Along an axis that the bias has only one of, positions count modulo `block`.
  static constexpr std::string_view bias_backward = "attention bias gradient";
  /// From the mask and the bias alone, it finds where a kernel has nothing to do and where it need
  /// not read them. Its part is i32 [their batch..., blocks, 4]: for each block of their queries,
  /// the first and the end of the keys that count, and of a run whose scores they leave as they
  /// are. Then the same, of queries, for each block of keys.
  static constexpr std::string_view survey = "attention spans";

  static constexpr int64_t block = 64;
  static constexpr int most_batch_axes = 5, most_features = 256;
  static constexpr int64_t longest = 1 << 29;

  /// In the order in which those that are present come.
  enum Input : uint8_t {
    q,
    k,
    v,
    result,
    result_gradient,
    statistics,  ///< f32 [batch..., queries, 2]: the largest score, and the weights' sum beside it.
    spans,
    // The rest are prologues.
    scale,
    cap,
    mask,
    bias,
    gain,
    seeds,  ///< For dropout, with the next two. See `is_dropped`.
    key_numbers,
    threshold,
    input_count,
  };

  /// What a query gives whose weights have no sum.
  enum class VoidRows : uint8_t {
    zeros,  ///< If all its scores are -infinity.
    nan,
    zeros_even_for_nan,  ///< As when NaN weights are replaced.
  };

  /// The least and the most that a key's number may be above the query's.
  struct Band {
    int64_t lowest, highest;
  };

  uint32_t inputs = 0;  ///< A bit for each that is present.
  std::optional<Band> band = {};
  /// A masked score is the bias alone, as when it is filled with a finite number.
  bool mask_keeps_bias = false;
  VoidRows void_rows = VoidRows::zeros;
  /// For the survey: a key does not count if its bias is more than this below another's.
  double masking_gap = INFINITY;

  static Attention of(const Composite& composite);
  /// It has no parts yet.
  Composite composite(std::string_view name) const;

  bool has(Input input) const { return (inputs >> input) % 2 == 1; }
  /// How many of those before it are present.
  size_t place_of(Input input) const;
};

/// Dropout's choice for one weight, from its query's random i32, its key's i64 number, and the
/// probability times 2^24 as an i32.
Term is_dropped(Term seed, Term key_number, Term threshold);

/// A problem whose fusion root is one of those composites.
class AttentionProblem : public Attention {
 public:
  explicit AttentionProblem(const Problem& problem);

  /// Some prologues joined into one, over [batch..., queries, keys].
  struct Formula {
    Stage stage;
    int first_buffer;
  };

  /// Of root leaf 0, the product. It gives the score, and perhaps its slope by the product.
  Formula scores(bool with_mask_and_bias, bool with_slope) const;
  /// If not, that slope is the scale wherever a weight is not zero.
  bool has_slopes() const { return has(cap) || (has(mask) && mask_keeps_bias); }
  Formula scale_alone() const;
  /// With dropout's zeros. There is none unless it `has(gain)`.
  Formula gains() const;
  /// What a product of 0 would score, and whether the mask and the bias leave the score as it is.
  Formula offsets() const;

  const Operand& operand(Input input) const {
    return problem_.prologues[place_of(input)].inputs[0];
  }
  int buffer(Input input) const { return problem_.first_buffer(place_of(input)); }
  const Shape& shape(Input input) const { return problem_.prologues[place_of(input)].shape; }
  const std::vector<Operand>& parts() const { return std::get<Composite>(problem_.root).parts; }
  int parts_buffer() const { return problem_.first_output(); }

  Shape batch;
  int64_t queries, keys, features = 0, value_features = 0;
  DType dtype = DType::f32;

 private:
  class Joining;

  const Problem& problem_;
};

}  // namespace ferry::core
