#pragma once

#include <vector>

#include "ferry/tensor.hpp"

namespace ferry {

/// Along one axis: which inputs each result takes, and how much of each.
struct AxisTaps {
  int axis;
  int64_t taps;
  std::vector<int32_t> positions;  ///< [results, taps]
  /// Likewise. None if each result is just its one input, which serves any dtype.
  std::vector<double> weights = {};

  int64_t results() const { return std::ssize(positions) / taps; }
};

/// Sums are taken in f32 or wider, and rounded once. No axis comes twice, and none becomes empty.
Tensor resampled(const Tensor& x, const std::vector<AxisTaps>& axes);

}  // namespace ferry
