#pragma once

// The two products of a step of flash attention, by `mma`, on cooperative matrices or in plain
// arithmetic.

#include "backends/gpu/attention/head_rows.hpp"
#include "backends/gpu/attention/matrix_exchange.hpp"
#include "backends/gpu/codegen/stage_code.hpp"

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

  // Without asynchronous copies, a tile can wait in registers while another is used.

  /// What each thread would hold of it.
  int registers() const;
  LaneValues read(const Values& batch, Value first) const;
  void stage(const LaneValues& pieces, Value slot) const;

 private:
  friend class OwnRows;
  friend class WeightedSums;

  /// What a thread moves at once.
  struct Piece {
    Value row, feature;
    Value is_in_tile, has_feature;
  };

  int piece_width() const;
  /// Are the pieces moved as they are, 16 bytes at a time?
  bool is_copy() const;
  /// How many each thread moves.
  int turns() const;
  Piece piece(Value turn) const;
  Values read(const Piece& piece, const Values& batch, Value first) const;
  void stage(const Piece& piece, const Values& values, Value slot) const;

  Place place(Value slot, Value row, Value feature) const;
  Values matrices(int first_row, int first_feature, bool transposed,
                  const std::function<Value(Value lane)>& row,
                  const std::function<Value(Value lane)>& feature) const;
  /// From that row and feature on, as a factor whose K runs along the features or else the rows.
  Factor factor(Value slot, Value row, int feature, bool is_k_major) const;
  void add_weighted(const Variables& sums, const Values& weights, Value slot) const;
  void add_weighted_plainly(const Variables& sums, const Values& weights, Value slot) const;

  HeadRows source_;
  bool has_tensor_cores_;
  DType dtype_;
  int rows_, features_, pitch_;
  Region memory_;
  std::optional<MatrixExchange> exchange_;
};

/// For each of a warp's rows, a sum of a tile's rows. On cooperative matrices it stays in those
/// until it is asked for. The whole warp must make each call.
class WeightedSums {
 public:
  explicit WeightedSums(const HeadTile& tile);

  /// Adds the rows in a slot, in these proportions.
  void add(const Values& weights, Value slot) const;
  /// Multiplies each of the lane's two rows.
  void scale(const Values& factors) const;
  Values get() const;

 private:
  const HeadTile& tile_;
  std::optional<MatrixSums> on_matrices_;
  Variables in_lanes_;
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
