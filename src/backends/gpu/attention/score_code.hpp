#pragma once

#include "backends/gpu/attention/head_rows.hpp"
#include "backends/gpu/codegen/stage_code.hpp"

namespace ferry::core::gpu {

/// Positions along the axis that a block walks.
struct Span {
  Value first, end;              ///< Outside these no score counts.
  Value plain_first, plain_end;  ///< Inside these the mask and the bias change nothing.
  /// Where the keys end in effect. If a mask only shuts those from some place on, as padding does,
  /// cutting there spares reading it.
  std::optional<Value> limit = {};
};

/// A warp's 16 rows of scores. They are its own queries by some keys, or its own keys by some
/// queries.
struct ScoreTile {
  Values batch;
  Value first_own, first_other;
  Span span;
};

/// Prints what makes scores of products: the scale, the cap, the mask, the bias and the band.
class ScoreCode {
 public:
  enum class Walk : uint8_t { forward, backward_over_keys, backward_over_queries };

  ScoreCode(const AttentionProblem& problem, Walk walk);

  bool owns_queries() const { return walk_ != Walk::backward_over_queries; }
  const Value& other_length() const { return other_length_; }
  /// By which the sums for the gradients of q and k are still to be multiplied.
  Value gradient_factor() const { return needs_slopes() ? convert(1, Type::f32) : scale_; }

  /// For a block that owns so many rows.
  Span span_of(const Values& batch, Value first_own, int rows) const;

  struct Scaling {
    Value factor;   ///< Positive. The scores are the sums times this.
    Values slopes;  ///< Of each score by its product; none unless they differ.
  };
  /// Changes the products in place, as far as this tile needs it.
  Scaling score(const Variables& products, const ScoreTile& tile) const;
  /// What multiplies each weight; none if nothing does.
  Values gains(const ScoreTile& tile, size_t count) const;

 private:
  /// A formula, ready to be printed.
  struct Code {
    Code(AttentionProblem::Formula formula, Lanes lanes, bool may_be_rough);

    const AttentionProblem::Formula formula;
    Mapping mapping;
    const StageCode code;
  };

  bool needs_slopes() const { return walk_ != Walk::forward && problem_.has_slopes(); }
  std::unique_ptr<Code> code_of(AttentionProblem::Formula formula) const;
  /// By result, and then by sum.
  LaneValues evaluated(const Code& formula, const ScoreTile& tile, const Values& products) const;
  void cut_at_edges(const Variables& scores, const ScoreTile& tile) const;

  const AttentionProblem& problem_;
  Walk walk_;
  Value own_length_, other_length_;
  Value lowest_, highest_;  ///< The band, as the other position less the own one.
  Lanes lanes_;
  Value scale_;
  std::unique_ptr<Code> whole_, unmasked_, gains_;
  std::optional<HeadRows> spans_;
};

}  // namespace ferry::core::gpu
