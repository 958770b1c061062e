#pragma once

// The functions of Vulkan 1.3 that ferry calls, and what it uses of two extensions that are newer
// than Debian 12's header.

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <string>
#include <type_traits>
#include <vector>

#include "device/vendor.hpp"

namespace ferry::core::vulkan {

constexpr const char* cooperative_matrix_extension = "VK_KHR_cooperative_matrix";
constexpr const char* bfloat16_extension = "VK_KHR_shader_bfloat16";

struct CooperativeMatrixFeatures {
  uint32_t type = 1000506000;
  void* pNext = nullptr;
  VkBool32 matrices = 0, robust_access = 0;
};

struct CooperativeMatrixProperties {
  static constexpr uint32_t f16 = 0, f32 = 1, bf16 = 1000141000, subgroup = 3;

  uint32_t type = 1000506001;
  void* pNext = nullptr;
  uint32_t m = 0, n = 0, k = 0;
  uint32_t a_type = 0, b_type = 0, c_type = 0, result_type = 0;
  VkBool32 saturates = 0;
  uint32_t scope = 0;
};

struct Bfloat16Features {
  uint32_t type = 1000141000;
  void* pNext = nullptr;
  VkBool32 exists = 0, dot_product = 0, matrices = 0;
};

std::string explain(VkResult status);

struct Source {
  PFN_vkGetInstanceProcAddr lookup;
  VkInstance instance;
};

template <class Pointer>
class Function;

/// Calling one that returns a status throws DeviceError, with its name, if that is an error.
template <class Result, class... Arguments>
class Function<Result (*)(Arguments...)> {
 public:
  Function(const Source& source, const char* name)
      : function_(reinterpret_cast<Result (*)(Arguments...)>(source.lookup(source.instance, name))),
        name_(name) {}

  explicit operator bool() const { return function_ != nullptr; }
  Result attempt(Arguments... arguments) const {
    if (function_ == nullptr) throw_failed_call(name_, "Vulkan's loader lacks it");
    return function_(arguments...);
  }
  void check(VkResult status) const {
    if (status < 0) throw_failed_call(name_, explain(status));
  }
  auto operator()(Arguments... arguments) const {
    if constexpr (std::is_same_v<Result, VkResult>) {
      check(attempt(arguments...));
    } else {
      return attempt(arguments...);
    }
  }

 private:
  Result (*function_)(Arguments...);
  const char* name_;
};

/// The answer of a function that is asked first how many there are.
template <class Item, class Query, class... Subject>
std::vector<Item> listed(const Query& query, Subject... subject) {
  uint32_t count = 0;
  query(subject..., &count, nullptr);
  std::vector<Item> items(count);
  if (count > 0) query(subject..., &count, items.data());
  items.resize(count);
  return items;
}

/// Puts `link` second in the list of structures that starts at `head`.
template <class Head, class Link>
void chain(Head& head, Link& link) {
  link.pNext = const_cast<void*>(static_cast<const void*>(head.pNext));
  head.pNext = &link;
}

// NOLINTNEXTLINE(bugprone-macro-parentheses): it is the name of a member.
#define FERRY_VULKAN(name) Function<PFN_vk##name> name = {source, "vk" #name}

struct Api {
  Source source;

  FERRY_VULKAN(EnumeratePhysicalDevices);
  FERRY_VULKAN(EnumerateDeviceExtensionProperties);
  FERRY_VULKAN(GetPhysicalDeviceProperties);
  FERRY_VULKAN(GetPhysicalDeviceProperties2);
  FERRY_VULKAN(GetPhysicalDeviceFeatures2);
  FERRY_VULKAN(GetPhysicalDeviceMemoryProperties2);
  FERRY_VULKAN(GetPhysicalDeviceQueueFamilyProperties);
  Function<VkResult (*)(VkPhysicalDevice, uint32_t*, CooperativeMatrixProperties*)>
      GetCooperativeMatrixProperties{source, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"};

  FERRY_VULKAN(CreateDevice);
  FERRY_VULKAN(GetDeviceQueue);
  FERRY_VULKAN(QueueSubmit);
  FERRY_VULKAN(CreateSemaphore);
  FERRY_VULKAN(GetSemaphoreCounterValue);
  FERRY_VULKAN(WaitSemaphores);

  FERRY_VULKAN(CreateBuffer);
  FERRY_VULKAN(DestroyBuffer);
  FERRY_VULKAN(GetBufferMemoryRequirements);
  FERRY_VULKAN(AllocateMemory);
  FERRY_VULKAN(FreeMemory);
  FERRY_VULKAN(BindBufferMemory);
  FERRY_VULKAN(MapMemory);
  FERRY_VULKAN(GetBufferDeviceAddress);

  FERRY_VULKAN(CreateDescriptorSetLayout);
  FERRY_VULKAN(CreatePipelineLayout);
  FERRY_VULKAN(CreateDescriptorPool);
  FERRY_VULKAN(DestroyDescriptorPool);
  FERRY_VULKAN(AllocateDescriptorSets);
  FERRY_VULKAN(UpdateDescriptorSets);

  FERRY_VULKAN(CreateShaderModule);
  FERRY_VULKAN(DestroyShaderModule);
  FERRY_VULKAN(CreatePipelineCache);
  FERRY_VULKAN(GetPipelineCacheData);
  FERRY_VULKAN(DestroyPipelineCache);
  FERRY_VULKAN(CreateComputePipelines);
  FERRY_VULKAN(DestroyPipeline);

  FERRY_VULKAN(CreateCommandPool);
  FERRY_VULKAN(ResetCommandPool);
  FERRY_VULKAN(DestroyCommandPool);
  FERRY_VULKAN(AllocateCommandBuffers);
  FERRY_VULKAN(BeginCommandBuffer);
  FERRY_VULKAN(EndCommandBuffer);
  FERRY_VULKAN(CmdPipelineBarrier);
  FERRY_VULKAN(CmdBindPipeline);
  FERRY_VULKAN(CmdBindDescriptorSets);
  FERRY_VULKAN(CmdPushConstants);
  FERRY_VULKAN(CmdDispatch);
  FERRY_VULKAN(CmdCopyBuffer);
};

}  // namespace ferry::core::vulkan
