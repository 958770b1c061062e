#pragma once

// What the array functions share with ONNX's operators.

#include "ferry/tensor.hpp"

namespace ferry {

/// The exact quotient of integers, rounded towards zero, in the dtype of `a`. Dividing by 0 gives
/// 0.
Tensor quotient(const Tensor& a, const Tensor& b);
/// The `degree`-th root of a sum of powers. Its slope at 0 is 0, as a norm's is.
Tensor root_of_powers(const Tensor& x, double degree);
/// The angle of a point with x >= 0 that is about 1 from the origin. For use in a Pointwise.
Tensor right_half_angle(const Tensor& y, const Tensor& x);

}  // namespace ferry
