#pragma once

#include "ferry/convolution.hpp"

namespace ferry {

/// What a pool reduces: [batch, channels, windows..., taps...], with zeros outside the input. Taps
/// that are outside it in every window are left out.
Tensor pool_windows(const Tensor& x, const Shape& window, const PoolOptions& options);

}  // namespace ferry
