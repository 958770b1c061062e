#pragma once

#include "context.hpp"
#include "device/backend.hpp"

namespace ferry::core::vulkan {

/// Has the driver compile a kernel, unless the cache on disk has it. The caller destroys it.
VkPipeline create_pipeline(const Context& context, const KernelSource& source,
                           const std::string& device_name);

}  // namespace ferry::core::vulkan
