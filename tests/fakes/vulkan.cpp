// A Vulkan driver that has Mesa's lavapipe do the work, and changes what it says of itself.
//
// Settings: real (lavapipe's library), type (discrete, integrated), minor (of the version), lacks
// (shaderInt64), devices, budget and allocation (in MB), shared (in KiB), and fault (abort, hang,
// exit, wrong).

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <atomic>
#include <map>
#include <mutex>
#include <string_view>

#include "fake.hpp"

namespace {

std::mutex mutex;
std::map<std::string, int>& counts = *new std::map<std::string, int>;
std::map<VkDeviceMemory, VkDeviceSize>& on_device = *new std::map<VkDeviceMemory, VkDeviceSize>;
std::atomic<bool> is_lost = false;

void count(const char* what) {
  const std::lock_guard lock(mutex);
  ++counts[what];
}

template <class Pointer>
Pointer exported(const char* name) {
  static void* library = dlopen(fake::setting("real").c_str(), RTLD_NOW);
  return reinterpret_cast<Pointer>(dlsym(library, name));
}

/// Lavapipe's, once the loader has asked for the one that stands in for it.
template <auto stand_in>
decltype(stand_in) real = nullptr;

bool is_discrete() { return fake::setting("type") == "discrete"; }
VkDeviceSize megabytes(const char* setting) {
  return VkDeviceSize{1000000} * fake::number(setting, 0);
}

template <class Structure>
Structure* linked(void* head, VkStructureType type) {
  auto* link = static_cast<VkBaseOutStructure*>(head);
  while (link != nullptr && link->sType != type) link = link->pNext;
  return reinterpret_cast<Structure*>(link);
}

VkResult list_devices(VkInstance instance, uint32_t* number, VkPhysicalDevice* devices) {
  fake::misbehave();
  if (fake::number("devices", 1) > 0) return real<list_devices>(instance, number, devices);
  *number = 0;
  return VK_SUCCESS;
}

void disguise(VkPhysicalDeviceProperties& properties) {
  const std::string type = fake::setting("type", "integrated");
  std::snprintf(properties.deviceName, sizeof properties.deviceName, "Fake %s GPU", type.c_str());
  properties.deviceType =
      is_discrete() ? VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU : VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
  properties.limits.maxComputeSharedMemorySize = fake::number("shared", 32) << 10;
  properties.apiVersion = VK_MAKE_API_VERSION(0, 1, fake::number("minor", 3), 0);
}

void describe(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  real<describe>(device, properties);
  disguise(*properties);
}

void describe_fully(VkPhysicalDevice device, VkPhysicalDeviceProperties2* all) {
  real<describe_fully>(device, all);
  disguise(all->properties);
  auto* more = linked<VkPhysicalDeviceVulkan11Properties>(
      all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
  if (more == nullptr) return;
  more->deviceUUID[0] = is_discrete() ? 1 : 2;
  if (megabytes("allocation") > 0) more->maxMemoryAllocationSize = megabytes("allocation");
}

void list_features(VkPhysicalDevice device, VkPhysicalDeviceFeatures2* all) {
  real<list_features>(device, all);
  if (fake::setting("lacks") == "shaderInt64") all->features.shaderInt64 = VK_FALSE;
}

VkResult list_extensions(VkPhysicalDevice device, const char* layer, uint32_t* number,
                         VkExtensionProperties* all) {
  if (megabytes("budget") == 0) return real<list_extensions>(device, layer, number, all);
  if (all != nullptr) all[0] = {VK_EXT_MEMORY_BUDGET_EXTENSION_NAME, 1};
  *number = 1;
  return VK_SUCCESS;
}

VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo* info,
                       const VkAllocationCallbacks* allocator, VkDevice* device) {
  count("devices");
  VkDeviceCreateInfo plainer = *info;
  if (megabytes("budget") > 0) plainer.enabledExtensionCount = 0;
  return real<create_device>(physical, &plainer, allocator, device);
}

/// A discrete GPU's own memory is type 0, which the host cannot map, and the host's is type 1.
void divide(VkPhysicalDeviceMemoryProperties& memory) {
  memory.memoryHeaps[0].size = VkDeviceSize{8} << 30;
  if (!is_discrete()) return;
  memory.memoryTypeCount = memory.memoryHeapCount = 2;
  memory.memoryTypes[1] = {
      memory.memoryTypes[0].propertyFlags & ~VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 1};
  memory.memoryTypes[0].propertyFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  memory.memoryHeaps[1] = {memory.memoryHeaps[0].size, 0};
}

void describe_memory(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties* memory) {
  real<describe_memory>(device, memory);
  divide(*memory);
}

void describe_memory_fully(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties2* all) {
  VkPhysicalDeviceMemoryProperties2 plain{all->sType};
  real<describe_memory_fully>(device, &plain);
  divide(all->memoryProperties = plain.memoryProperties);
  auto* budget = linked<VkPhysicalDeviceMemoryBudgetPropertiesEXT>(
      all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT);
  if (budget == nullptr) return;
  for (const int heap : {0, 1}) {
    budget->heapBudget[heap] = all->memoryProperties.memoryHeaps[0].size;
    budget->heapUsage[heap] = 0;
  }
  if (megabytes("budget") > 0) budget->heapBudget[0] = megabytes("budget");
  const std::lock_guard lock(mutex);
  for (const auto& [memory, bytes] : on_device) budget->heapUsage[0] += bytes;
}

void list_needs(VkDevice device, VkBuffer buffer, VkMemoryRequirements* needs) {
  real<list_needs>(device, buffer, needs);
  if (is_discrete()) needs->memoryTypeBits = 3;
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info,
                  const VkAllocationCallbacks* allocator, VkDeviceMemory* memory) {
  if (megabytes("allocation") > 0 && info->allocationSize > megabytes("allocation"))
    fake::die("too large an allocation");
  count("allocations");
  VkMemoryAllocateInfo only_type = *info;
  only_type.memoryTypeIndex = 0;
  const VkResult status = real<allocate>(device, &only_type, allocator, memory);
  const std::lock_guard lock(mutex);
  if (status == VK_SUCCESS && info->memoryTypeIndex == 0) on_device[*memory] = info->allocationSize;
  return status;
}

void release(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks* allocator) {
  const std::lock_guard lock(mutex);
  on_device.erase(memory);
  real<release>(device, memory, allocator);
}

VkResult submit(VkQueue queue, uint32_t number, const VkSubmitInfo* all, VkFence fence) {
  count("submissions");
  return is_lost ? VK_ERROR_DEVICE_LOST : real<submit>(queue, number, all, fence);
}

void dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
  count("dispatches");
  if (!fake::has_fault("wrong")) real<dispatch>(commands, x, y, z);
}

void copy(VkCommandBuffer commands, VkBuffer from, VkBuffer to, uint32_t number,
          const VkBufferCopy* ranges) {
  count("copies");
  real<copy>(commands, from, to, number, ranges);
}

void barrier(VkCommandBuffer commands, VkPipelineStageFlags before, VkPipelineStageFlags after,
             VkDependencyFlags flags, uint32_t number, const VkMemoryBarrier* all, uint32_t,
             const VkBufferMemoryBarrier*, uint32_t, const VkImageMemoryBarrier*) {
  if (before == VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT && after == before)
    count("barriers between kernels");
  real<barrier>(commands, before, after, flags, number, all, 0, nullptr, 0, nullptr);
}

PFN_vkVoidFunction in_place_of(std::string_view name, PFN_vkVoidFunction found);

PFN_vkVoidFunction find_for_device(VkDevice device, const char* name) {
  return in_place_of(name, real<find_for_device>(device, name));
}

template <auto stand_in>
PFN_vkVoidFunction standing_in(PFN_vkVoidFunction found) {
  real<stand_in> = reinterpret_cast<decltype(stand_in)>(found);
  return reinterpret_cast<PFN_vkVoidFunction>(stand_in);
}

PFN_vkVoidFunction in_place_of(std::string_view name, PFN_vkVoidFunction found) {
  constexpr std::pair<const char*, PFN_vkVoidFunction (*)(PFN_vkVoidFunction)> all[] = {
      {"vkGetDeviceProcAddr", standing_in<find_for_device>},
      {"vkEnumeratePhysicalDevices", standing_in<list_devices>},
      {"vkEnumerateDeviceExtensionProperties", standing_in<list_extensions>},
      {"vkGetPhysicalDeviceProperties", standing_in<describe>},
      {"vkGetPhysicalDeviceProperties2", standing_in<describe_fully>},
      {"vkGetPhysicalDeviceFeatures2", standing_in<list_features>},
      {"vkGetPhysicalDeviceMemoryProperties", standing_in<describe_memory>},
      {"vkGetPhysicalDeviceMemoryProperties2", standing_in<describe_memory_fully>},
      {"vkCreateDevice", standing_in<create_device>},
      {"vkGetBufferMemoryRequirements", standing_in<list_needs>},
      {"vkAllocateMemory", standing_in<allocate>},
      {"vkFreeMemory", standing_in<release>},
      {"vkQueueSubmit", standing_in<submit>},
      {"vkCmdDispatch", standing_in<dispatch>},
      {"vkCmdCopyBuffer", standing_in<copy>},
      {"vkCmdPipelineBarrier", standing_in<barrier>}};
  for (const auto& [own, stand_in] : all) {
    if (name == own && found != nullptr) return stand_in(found);
  }
  return found;
}

}  // namespace

EXPORT VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t* version) {
  // From 7 on, the loader would ask the next function for these, and be given lavapipe's own.
  *version = std::min(*version, 5U);
  return exported<VkResult (*)(uint32_t*)>(__func__)(version);
}

EXPORT PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char* name) {
  if (std::string_view(name).starts_with("vk_icd")) return nullptr;
  return in_place_of(name, exported<PFN_vkGetInstanceProcAddr>(__func__)(instance, name));
}

EXPORT PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char* name) {
  return in_place_of(name, exported<PFN_vkGetInstanceProcAddr>(__func__)(instance, name));
}

EXPORT int fake_count(const char* what) {
  const std::lock_guard lock(mutex);
  return counts[what];
}

EXPORT void fake_lose_device() { is_lost = true; }
