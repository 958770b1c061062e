#pragma once

// `pad` is one number for both ends of each axis, or a begin and an end for each axis in turn, as
// in `{top, bottom, left, right}`. Without `axes`, one number pads the axes after batch and
// channels (the last axis if there are none), and a list pads the last axes.
//
// Each comment shows [1, 2, 3] padded by 2.

#include "ferry/convolution.hpp"
#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// [0, 0, 1, 2, 3, 0, 0]
Tensor pad_zeros(const Tensor& x, const PerAxis& pad, const Shape& axes = {});
/// [v, v, 1, 2, 3, v, v]
Tensor pad_constant(const Tensor& x, const PerAxis& pad, double value, const Shape& axes = {});
/// [1, 1, 1, 2, 3, 3, 3]
Tensor pad_repeat(const Tensor& x, const PerAxis& pad, const Shape& axes = {});
/// [3, 2, 1, 2, 3, 2, 1]. Each pad is less than the axis's size.
Tensor pad_reflect(const Tensor& x, const PerAxis& pad, const Shape& axes = {});
/// [2, 1, 1, 2, 3, 3, 2]. Each pad is at most the axis's size.
Tensor pad_symmetric(const Tensor& x, const PerAxis& pad, const Shape& axes = {});
/// [2, 3, 1, 2, 3, 1, 2]. Each pad is at most the axis's size.
Tensor pad_circular(const Tensor& x, const PerAxis& pad, const Shape& axes = {});

}  // namespace ferry
FERRY_EXPORT_END
