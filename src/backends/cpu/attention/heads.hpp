#pragma once

// What the CPU's attention kernels share. They take a block of queries by a block of keys at a
// time, in f32, so that the scores stay in the cache.

#include "backends/cpu/evaluator.hpp"
#include "backends/cpu/simd/gemm.hpp"
#include "backends/cpu/simd/softmax.hpp"
#include "ir/attention.hpp"

namespace ferry::core::cpu {

constexpr int64_t query_block = Attention::block, key_block = 256;

/// The position of a head's first element. The layout may have size one along any batch axis.
int64_t head_position(const Layout& layout, const Shape& batch, int64_t head);

/// Rows of f32 in working memory, with room for whole blocks of columns.
class Rows {
 public:
  Rows(int64_t rows, int64_t columns);

  float* operator[](int64_t row) const { return data_ + row * pitch_; }
  simd::Matrix from(int64_t row, int64_t column = 0) const {
    return {(*this)[row] + column, pitch_, 1};
  }
  simd::Matrix transposed(int64_t column) const { return {data_ + column, 1, pitch_}; }
  void clear(int64_t rows) const;
  /// Its columns become the first `count` rows of the other.
  void fill_transposed(const Rows& other, int64_t count) const;

 private:
  int64_t rows_, pitch_;
  std::unique_ptr<Scratch> memory_;
  float* data_;
};

/// A [batch..., rows, features] tensor in a buffer.
class HeadRows {
 public:
  HeadRows(const Operand& operand, Buffer buffer, const Shape& batch);

  /// The columns past the features become zeros.
  void read(int64_t head, int64_t first, int64_t count, const Rows& to) const;
  void write(int64_t head, int64_t first, int64_t count, const Rows& from) const;

 private:
  void move(simd::MoveLoop loop, int64_t head, int64_t first, int64_t count,
            const Rows& rows) const;

  const Operand& operand_;
  void* data_;
  const Shape& batch_;
};

/// A problem, with its formulas ready to be evaluated for one query and one block of keys.
struct AttentionPlan {
  AttentionPlan(Problem given, bool with_slopes);

  static Program compiled(const AttentionProblem::Formula& formula);

  const Problem whole;
  const AttentionProblem problem{whole};
  const bool has_slopes;
  Program scale, scores;
  std::optional<Program> gains;
  const simd::SoftmaxLoops loops = simd::softmax_loops();
  const simd::MatrixProduct multiply = simd::matrix_product();
};

/// Some queries of one head, by those keys of one block that count for them.
struct ScoreBlock {
  int64_t head, first_query, queries;
  int64_t first_key;  ///< Of the block.
  int64_t skipped;    ///< The keys at its start that do not count; a multiple of `simd::block`.
  int64_t keys;       ///< Those after them. If there are none, the block is empty.
  bool is_plain;      ///< The scores are the products times the scale.

  int64_t padded_keys() const { return round_up(keys, simd::block); }
};

/// One thread's use of a plan.
class Scorer {
 public:
  Scorer(const AttentionPlan& plan, std::span<const Buffer> buffers);

  HeadRows input(Attention::Input which) const;
  HeadRows part(size_t which) const;
  float scale() const { return scale_; }

  ScoreBlock block_at(int64_t head, int64_t first_query, int64_t first_key) const;

  // `row` has a place for each key of the block, counted or not.

  /// Makes scores of one query's products, but for the factor that it returns. Any `slopes` get the
  /// slope of each score.
  float score(const ScoreBlock& block, int64_t query, float* row, float* slopes = nullptr);
  /// Multiplies by that query's gains, if there are any.
  void apply_gains(const ScoreBlock& block, int64_t query, float* row);
  /// By the same again.
  void repeat_gains(const ScoreBlock& block, float* row) const;

 private:
  int64_t tile_of(const ScoreBlock& block, int64_t query) const;

  const AttentionPlan& plan_;
  const AttentionProblem& problem_;
  std::span<const Buffer> buffers_;
  float scale_;
  Evaluator scores_;
  std::optional<Evaluator> gains_;
};

}  // namespace ferry::core::cpu
