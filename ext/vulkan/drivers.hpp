#pragma once

#include <string>
#include <vector>

#include "api.hpp"

namespace ferry::core::vulkan {

/// The drivers' manifests, from the folders that the loader searches. Like the loader it heeds
/// VK_DRIVER_FILES, VK_ICD_FILENAMES and VK_ADD_DRIVER_FILES.
std::vector<std::string> installed_drivers();

/// Throws DeviceError if the manifest or its library is unusable, of which the loader says nothing.
void load_driver(const std::string& manifest);

/// Makes an instance, which is never destroyed. If `only` lists manifests, the loader is kept from
/// all other drivers. That takes a change to the environment while it starts.
const Api& start_instance(const std::string& loader, const std::vector<std::string>& only);

}  // namespace ferry::core::vulkan
