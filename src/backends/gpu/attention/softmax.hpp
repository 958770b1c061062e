#pragma once

// The softmax of flash attention: online in the forward pass, and from each query's statistics in
// the backward pass.

#include <cmath>
#include "backends/gpu/attention/score_code.hpp"

namespace ferry::core::gpu {

/// Of the lane's two queries, taken a tile at a time.
class OnlineSoftmax {
 public:
  /// Turns scores into weights, in place, relative to the largest score so far. Returns for each
  /// row by how much that has made the earlier weights shrink.
  Values weigh(const Variables& scores, Value factor) const;

  /// Each row's largest score, or 0 if all were -infinity, and its weights' sum. The whole warp
  /// must call it.
  LaneValues statistics() const;

 private:
  Variables largest_{Values(2, convert(-INFINITY, Type::f32))};
  Variables totals_{Values(2, zero())};
};

/// Multiplies each of the lane's two rows.
void rescale(const Variables& sums, const Values& factors);
/// Each by its factor, if there are any.
Values times(Values values, const Values& factors);
/// The result for a weighted sum of values, given the weights' sum and its reciprocal.
Value normalised(const Attention& attention, Value sum, Value total, Value reciprocal);

/// Writes the parts of the forward composite.
class ResultWriter {
 public:
  explicit ResultWriter(const AttentionProblem& problem);

  void write(const Values& batch, Value first_query, Values sums,
             const LaneValues& statistics) const;
  const HeadRows& result() const { return result_; }
  void write_statistics(const Values& batch, Value query, const Values& both, Value guard) const;

 private:
  const AttentionProblem& problem_;
  HeadRows result_;
  std::optional<HeadRows> statistics_;
};

/// What the backward pass needs of each query. It is f32 [heads, blocks, fields, block], and the
/// queries past the end have weights of 0.
class QueryTable {
 public:
  enum Field : uint8_t {
    shift,  ///< The base-2 logarithm of the sum of the scores' exponentials.
    /// The same in two terms, the first in the scores' own units, for scores so large that their
    /// sum would round the second away.
    largest,
    log_total,
    delta,  ///< The result times its gradient.
    fields,
  };
  static constexpr int block_bytes = 4 * fields * Attention::block;
  /// The queries of a head are padded to a multiple of this.
  static constexpr int64_t padding = 2 * Attention::block;

  /// Of so many heads.
  static Region allocate(Assembly& assembly, const AttentionProblem& problem, int64_t heads);
  /// Adds the kernel that makes it. That also clears `cleared_bytes` of `cleared` for each query.
  static void add_kernel(Assembly& assembly, const AttentionProblem& problem,
                         const HeadRange& heads, Region table, Region cleared, int cleared_bytes);
  /// Both of those, for all the heads.
  static Region add(Assembly& assembly, const AttentionProblem& problem);
  static int64_t padded_queries(const AttentionProblem& problem);
  /// `query` counts from the start of the table, or of a copy of some of its blocks.
  static Place place(const Region& table, Value query, Field field);
};

/// Gives a field of the table for each sum of a tile.
using QueryFields = std::function<Values(QueryTable::Field)>;

/// For a tile whose columns are the queries from `first` on, which is a multiple of their number.
QueryFields fields_of_columns(const Region& table, Value first, size_t sums);

/// Are scores of this size too large to be shifted in the same step as they are scaled?
Value is_large(Value score);

/// Turns scores into the weights that the forward pass had, in place.
void restore_weights(const Variables& scores, Value factor, const QueryFields& fields,
                     Value may_be_large);
/// What the weights are multiplied by for the gradients of the scores, from the gradients of the
/// weights times their gains.
Values differences_of(const Values& of_weights, const Values& gains, const QueryFields& fields);

/// A query's gradients of scores add up to 0, but for the rounding of the result from which its
/// delta was made. That shows when the values differ by little beside their size.
class DeltaCheck {
 public:
  void add(const Values& weights, const Values& differences) const;
  /// What each of the lane's rows should add to its delta. The whole warp must call it.
  Values errors() const;
  Value matters(const Values& errors, const Values& deltas) const;

 private:
  Variables sums_{Values(2, zero())}, spreads_{Values(2, zero())};
};

}  // namespace ferry::core::gpu
