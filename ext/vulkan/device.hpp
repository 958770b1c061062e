#pragma once

#include "device/backend.hpp"
#include "hardware.hpp"

namespace ferry::core::vulkan {

/// Only asks about the device. Its context and queue wait for the first work.
GpuBackend* make_device(const Hardware& hardware, int ordinal);

}  // namespace ferry::core::vulkan
