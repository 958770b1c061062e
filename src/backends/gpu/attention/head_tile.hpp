#pragma once

// The two products of a step of flash attention, by `mma`, on cooperative matrices or in plain
// arithmetic.

#include "backends/gpu/attention/head_rows.hpp"
#include "backends/gpu/attention/matrix_exchange.hpp"

namespace ferry::core::gpu {

/// Some rows of one head in shared memory: halves for tensor cores, and otherwise f32. Rows and
/// features past the ends are zeros.
class HeadTile {
 public:
  /// With an `exchange` its products are on cooperative matrices.
  HeadTile(const HeadRows& source, int rows, int slots, bool has_tensor_cores,
           std::optional<MatrixExchange> exchange = {});

  static int padded(int64_t features, bool has_tensor_cores);
  static int pitch(int64_t features, bool has_tensor_cores);

  int rows() const { return rows_; }
  int features() const { return features_; }

  /// Starts to copy the rows from `first` on into a slot.
  void fetch(const Values& batch, Value first, Value slot) const;

  /// Adds the rows, in these proportions, to each of the warp's sums.
  void add_weighted(const Variables& sums, const Values& weights, Value slot) const;

 private:
  friend class OwnRows;

  Place place(Value slot, Value row, Value feature) const;
  Values matrices(int first_row, int first_feature, bool transposed,
                  const std::function<Value(Value lane)>& row,
                  const std::function<Value(Value lane)>& feature) const;
  /// From that row and feature on, as a factor whose K runs along the features or else the rows.
  Factor factor(Value slot, Value row, int feature, bool is_k_major) const;
  void add_weighted_on_matrices(const Variables& sums, const Values& weights, Value slot) const;
  void add_weighted_plainly(const Variables& sums, const Values& weights, Value slot) const;

  HeadRows source_;
  bool has_tensor_cores_;
  DType dtype_;
  int rows_, features_, pitch_;
  Region memory_;
  std::optional<MatrixExchange> exchange_;
};

/// The rows that a block keeps while others pass by. Plain arithmetic reads them from their buffer
/// at each step, which leaves shared memory to the others.
class OwnRows {
 public:
  OwnRows(const HeadRows& source, bool has_tensor_cores);

  /// Starts to bring in the block's rows, which begin at `first`.
  void fetch(const Values& batch, Value first);
  /// Once they have come, takes the warp's into registers.
  void hold();

  /// The warp's rows times each row of the other.
  Variables times(const HeadTile& other, Value slot) const;

 private:
  Values as_left(int feature) const;

  HeadRows source_;
  std::optional<HeadTile> tile_;
  Values batch_;
  Value first_;
  std::vector<Values> held_;  ///< By slab of features.
};

}  // namespace ferry::core::gpu
