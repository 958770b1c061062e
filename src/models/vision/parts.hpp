#pragma once

// Layers that start from torchvision's distributions.

#include <cmath>

#include "ferry/elementwise.hpp"
#include "ferry/layers.hpp"
#include "ferry/random.hpp"

namespace ferry::models {

inline Init normal(double deviation) {
  return [deviation](const Shape& shape) { return randn(shape) * deviation; };
}

/// Has no bias, and keeps the size but for its stride. Its weights keep the gradient's variance.
inline Conv conv_before_norm(const Shape& kernel, int64_t in, int64_t out,
                             const PerAxis& stride = 1, int64_t groups = 1) {
  Shape pad;
  for (const int64_t taps : kernel) pad.push_back(taps / 2);
  const double fan_out = static_cast<double>(out) * kernel.elements();
  return Conv(kernel, in, out,
              {.stride = stride,
               .pad = pad,
               .groups = groups,
               .bias = false,
               .init = normal(std::sqrt(2 / fan_out))});
}

}  // namespace ferry::models
