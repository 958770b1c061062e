#pragma once

// First values for weights of shape [out, in, taps...], as f32 on the CPU.
// fan_in is in * taps, and fan_out is out * taps.

#include "ferry/function.hpp"

namespace ferry {

/// Any function from a shape to a tensor: `glorot_uniform`, `zeros`, or a lambda.
using Init = detail::Function<Shape>;

/// Uniform within +-gain * sqrt(6 / (fan_in + fan_out)). The gain is 1 by default.
Tensor glorot_uniform(const Shape& shape);
Tensor glorot_uniform(const Shape& shape, double gain);
/// Uniform within +-gain * sqrt(3 / fan_in). The gain is sqrt(2) by default.
Tensor kaiming_uniform(const Shape& shape);
Tensor kaiming_uniform(const Shape& shape, double gain);

}  // namespace ferry
