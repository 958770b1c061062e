#pragma once

#include "ferry/views.hpp"

namespace ferry {

/// [channels] as [channels, 1, ...], which broadcasts against `x`: [batch, channels, space...].
inline Tensor per_channel(const Tensor& values, const Tensor& x) {
  Shape shape = values.shape();
  for (int axis = 2; axis < x.rank(); ++axis) shape.push_back(1);
  return reshape(values, shape);
}

}  // namespace ferry
