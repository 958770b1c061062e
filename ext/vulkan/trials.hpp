#pragma once

// Vulkan leaves much of a device's arithmetic to its driver, and has no way to ask. So the probe
// runs kernels to find out.

#include "plugins/probe.hpp"

namespace ferry::core::vulkan {

/// Returns what it found, as words. Throws if the device gets wrong what Vulkan does promise.
std::string try_device(GpuBackend& device, Examination& examination);

/// Takes from the target what those trials did not find.
void apply_findings(const std::string& findings, GpuTarget& target);

}  // namespace ferry::core::vulkan
