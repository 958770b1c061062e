#pragma once

#include "api.hpp"
#include "device/backend.hpp"

namespace ferry::core::cuda {

/// The map as a kernel's argument. Its tiles are swizzled as widely as their lines are long, and
/// what lies outside the tensor is read as zero.
EncodedMap encoded(const HopperApi& api, const TensorMap& map, Buffer buffer);

}  // namespace ferry::core::cuda
