#pragma once

#include <array>
#include <string>
#include <vector>

#include "api.hpp"
#include "device/target.hpp"

namespace ferry::core::vulkan {

/// The features that ferry knows of, as Vulkan's list of structures.
struct Features {
  /// The list has the structures of these extensions too.
  explicit Features(const std::vector<const char*>& extensions);
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;

  /// Those that every kernel may use, by name.
  std::vector<std::pair<const char*, VkBool32*>> required();

  VkPhysicalDeviceFeatures2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan11Features of_1_1{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features of_1_2{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan13Features of_1_3{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  VkPhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR shared_layout{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_FEATURES_KHR};
  CooperativeMatrixFeatures cooperative;
  Bfloat16Features bfloat16;
};

/// A physical device, and what ferry makes of it.
struct Hardware {
  /// Throws DeviceError if ferry cannot use it, saying what it lacks.
  Hardware(const Api& api, VkPhysicalDevice physical);

  bool uses(std::string_view extension) const;
  /// Turns on the features that the target counts on, and no others.
  void choose(Features& features) const;

  const Api* api;
  VkPhysicalDevice physical;
  VkPhysicalDeviceProperties properties = {};
  std::string version;  ///< Vulkan's and the driver's, for people.
  /// The same for devices that compile and compute alike.
  std::string model;
  std::array<uint8_t, VK_UUID_SIZE> uuid = {};
  std::vector<const char*> extensions;
  uint32_t queue_family = 0;
  /// Its subgroups have the target's size only in a pipeline that asks for that.
  bool must_ask_for_subgroups = false;
  /// What only a trial can tell is set as if the trial had passed.
  GpuTarget target;
};

}  // namespace ferry::core::vulkan
