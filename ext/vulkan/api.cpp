#include "api.hpp"

#include <fmt/format.h>

namespace ferry::core::vulkan {

std::string explain(VkResult status) {
  constexpr std::pair<VkResult, const char*> meanings[] = {
      {VK_ERROR_OUT_OF_HOST_MEMORY, "the host is out of memory"},
      {VK_ERROR_OUT_OF_DEVICE_MEMORY, "the device is out of memory"},
      {VK_ERROR_INITIALIZATION_FAILED, "the driver could not set it up"},
      {VK_ERROR_DEVICE_LOST, "the device was lost"},
      {VK_ERROR_MEMORY_MAP_FAILED, "the host is out of memory to map it into"},
      {VK_ERROR_LAYER_NOT_PRESENT, "a layer that the environment names is not installed"},
      {VK_ERROR_EXTENSION_NOT_PRESENT, "the driver lacks an extension that it listed"},
      {VK_ERROR_FEATURE_NOT_PRESENT, "the driver lacks a feature that it listed"},
      {VK_ERROR_INCOMPATIBLE_DRIVER, "the driver would not start"},
      {VK_ERROR_TOO_MANY_OBJECTS, "the device is out of memory allocations"},
      {VK_ERROR_UNKNOWN, "the driver does not say why"},
  };
  const int number = status;
  for (const auto& [code, meaning] : meanings) {
    if (code == status) return fmt::format("{} (Vulkan error {})", meaning, number);
  }
  return fmt::format("Vulkan error {}", number);
}

}  // namespace ferry::core::vulkan
