#pragma once

#include "heap.hpp"

namespace ferry::core::vulkan {

/// A logical device, with what all its work shares. It is never destroyed.
struct Context {
  explicit Context(const Hardware& hardware);

  const Hardware& hardware;
  const Api& api;
  VkDevice device;
  /// Every kernel has the same layout: push constants, and one uniform buffer for what they miss.
  VkDescriptorSetLayout set_layout = VK_NULL_HANDLE;
  VkPipelineLayout layout = VK_NULL_HANDLE;
  Heap tensors, staging, arguments;
};

}  // namespace ferry::core::vulkan
