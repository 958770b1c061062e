#pragma once

// The arithmetic between attention's two products, however it was spelled.

#include "ir/attention.hpp"
#include "tensor/matching/scalar.hpp"

namespace ferry {

class AttentionPattern {
 public:
  /// One operation on the scores or the weights so far.
  struct Step {
    core::ScalarOp op;
    std::optional<Scalar> other = {};
    /// For `select`, which keeps the value so far where this is as `wanted`.
    std::optional<Scalar> condition = {};
    bool wanted = true;
  };

  /// `keys` is the index that the second product sums over.
  AttentionPattern(Digits& digits, Index keys) : digits_(digits), keys_(std::move(keys)) {}

  /// Is that a softmax over the keys, of a product?
  bool matches(const Scalar& weight);
  /// If not, why.
  const std::string& obstacle() const { return obstacle_; }

  /// The first product's factors: the one without the keys, then the one with them.
  std::vector<Indexed> factors;
  Index features;  ///< What that product sums over.
  /// From the product to the softmax, and from there on.
  std::vector<Step> on_scores, on_weights;
  core::Attention::VoidRows void_rows = core::Attention::VoidRows::nan;

 private:
  bool match_weight(const Scalar& given, int depth);
  bool match_kept_weight(const Scalar& choice, int depth);
  bool match_softmax(const Scalar& numerator, const Scalar& denominator);
  bool match_score(const Scalar& given, int depth, bool may_be_shifted);
  bool match_chosen_score(const Scalar& choice, int depth, bool may_be_shifted);
  bool match_product(const Indexed& product);
  /// The first obstacle is kept, unless a later one is nearer to a match.
  bool refuse(std::string obstacle, int nearness = 0);
  bool refuse_at(const Scalar& value, bool is_before_softmax);

  Digits& digits_;
  Index keys_;
  std::string obstacle_;
  int nearness_ = -1;
};

}  // namespace ferry
