#pragma once

#include "base/dlpack.hpp"
#include "ferry/device.hpp"

namespace ferry {

/// Pinned memory counts as the CPU's. Throws DeviceError for any device but those and CUDA's.
Device device_from(const DLDevice& device);

}  // namespace ferry
