#pragma once

#include "backends/gpu/language/matrix.hpp"

namespace ferry::core::gpu {

/// The shared memory through which a warp's 16 rows pass between cooperative matrices, which hide
/// where each element is, and the lanes, where the softmax needs to know. The whole warp must make
/// each call.
class MatrixExchange {
 public:
  /// The sums that pass at once.
  static constexpr int patch_columns = 32;

  /// For each warp, with up to `step` weights in a row.
  static int bytes(int step);

  explicit MatrixExchange(int step);

  /// Rounds the weights. The factor lasts until the next call of any of these.
  Factor as_left(const Values& weights, DType dtype) const;
  /// Multiplies the lane's two rows, for which its neighbours must give the same factors.
  void scale(const MatrixSums& sums, const Values& factors) const;
  Values in_lanes(const MatrixSums& sums) const;

 private:
  int weights_pitch_;
  Region memory_;
  Value start_;  ///< Of the warp's part, in bytes.
};

}  // namespace ferry::core::gpu
