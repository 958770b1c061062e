#include "hardware.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <thread>

#include "ferry/error.hpp"
#include "platform/environment.hpp"
#include "platform/machine/gpus.hpp"

namespace ferry::core::vulkan {
namespace {

constexpr const char* shared_layout_extension =
    VK_KHR_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_EXTENSION_NAME;
constexpr const char* useful_extensions[] = {shared_layout_extension, cooperative_matrix_extension,
                                             bfloat16_extension,
                                             VK_EXT_MEMORY_BUDGET_EXTENSION_NAME};
constexpr uint32_t warp_threads = 32;

bool lists(const std::vector<const char*>& extensions, std::string_view name) {
  return std::ranges::count(extensions, name) > 0;
}

struct Properties {
  Properties(const Api& api, VkPhysicalDevice physical, const std::set<std::string>& extensions) {
    chain(all, of_1_1);
    chain(all, of_1_2);
    chain(all, of_1_3);
    if (extensions.contains(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) chain(all, of_nvidia);
    if (extensions.contains(VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME)) chain(all, of_amd);
    api.GetPhysicalDeviceProperties2(physical, &all);
  }

  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties of_1_1{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties of_1_2{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan13Properties of_1_3{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV of_nvidia{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceShaderCorePropertiesAMD of_amd{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD};
};

/// Vulkan itself does not say, and Intel has no extension that does.
int multiprocessors_of(const Properties& known, const GpuTarget& target) {
  const VkPhysicalDeviceShaderCorePropertiesAMD& cores = known.of_amd;
  const uint32_t told = known.of_nvidia.shaderSMCount + cores.shaderEngineCount *
                                                            cores.shaderArraysPerEngineCount *
                                                            cores.computeUnitsPerShaderArray;
  if (told > 0) return static_cast<int>(told);
  if (target.runs_on_host)
    return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  return target.is_integrated ? 4 : 24;
}

/// A whole warp where the device has nothing narrower. Where it has, as Intel's do, a wider
/// subgroup leaves each thread fewer registers than a GEMM needs, so the narrowest is best.
uint32_t subgroup_threads_of(const Properties& known) {
  constexpr VkSubgroupFeatureFlags needed =
      VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
  const VkPhysicalDeviceVulkan13Properties& sizes = known.of_1_3;
  const bool is_known = sizes.minSubgroupSize == sizes.maxSubgroupSize ||
                        (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
  return is_known && (known.of_1_1.subgroupSupportedOperations & needed) == needed
             ? sizes.minSubgroupSize
             : 0;
}

int widths(VkBool32 of_16, VkBool32 of_32, VkBool32 of_64) {
  return (of_16 ? 16 : 0) + (of_32 ? 32 : 0) + (of_64 ? 64 : 0);
}

MatrixShape largest_shape(const std::vector<CooperativeMatrixProperties>& shapes,
                          uint32_t factors) {
  const auto fits = [](uint32_t size) { return size == 8 || size == 16; };
  MatrixShape best;
  for (const CooperativeMatrixProperties& one : shapes) {
    if (one.a_type == factors && one.b_type == factors && one.c_type == one.f32 &&
        one.result_type == one.f32 && one.scope == one.subgroup && !one.saturates && fits(one.m) &&
        fits(one.n) && fits(one.k) && one.m * one.n * one.k > best.rows * best.columns * best.k) {
      best = {static_cast<int>(one.m), static_cast<int>(one.n), static_cast<int>(one.k)};
    }
  }
  return best;
}

/// One without graphics leaves the desktop its own.
uint32_t queue_family_of(const Api& api, VkPhysicalDevice physical, const char* name) {
  const auto families =
      listed<VkQueueFamilyProperties>(api.GetPhysicalDeviceQueueFamilyProperties, physical);
  for (const VkQueueFlags unwanted : {VkQueueFlags{VK_QUEUE_GRAPHICS_BIT}, VkQueueFlags{0}}) {
    for (uint32_t family = 0; family < families.size(); ++family) {
      if ((families[family].queueFlags & (VK_QUEUE_COMPUTE_BIT | unwanted)) == VK_QUEUE_COMPUTE_BIT)
        return family;
    }
  }
  throw DeviceError(fmt::format("{} has no queue for computing", name));
}

void take_limits(GpuTarget& target, const Properties& known) {
  const VkPhysicalDeviceProperties& device = known.all.properties;
  target.language = KernelLanguage::spirv;
  target.maker = static_cast<int>(device.vendorID);
  target.runs_on_host = target.compiles_slowly = device.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  target.is_integrated = device.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
  target.multiprocessors = multiprocessors_of(known, target);
  target.max_block_threads = static_cast<int>(std::min(device.limits.maxComputeWorkGroupInvocations,
                                                       device.limits.maxComputeWorkGroupSize[0]));
  // RDNA 3 holds each factor twice, and Intel's GPUs have half as many registers as the others.
  if (target.maker == amd) target.thread_registers = 200;
  if (target.maker == intel) target.thread_registers = 128;
  target.shared_bytes = device.limits.maxComputeSharedMemorySize;
  target.max_buffer_arguments = 256;
  target.largest_allocation = static_cast<int64_t>(std::min<uint64_t>(
      {known.of_1_1.maxMemoryAllocationSize, known.of_1_3.maxBufferSize, INT64_MAX}));
  target.subgroup_threads = static_cast<int>(subgroup_threads_of(known));
  target.has_warp_shuffles = target.subgroup_threads >= warp_threads;
  target.has_exact_division = false;
  target.has_fast_exp2 = !target.runs_on_host;
  target.overlaps_steps = true;
  const VkPhysicalDeviceVulkan12Properties& modes = known.of_1_2;
  target.spirv = {
      .push_constant_bytes =
          static_cast<int>(std::min(device.limits.maxPushConstantsSize, 256U) / 8 * 8),
      .denorm_preserve =
          widths(modes.shaderDenormPreserveFloat16, modes.shaderDenormPreserveFloat32,
                 modes.shaderDenormPreserveFloat64),
      .signed_zero_inf_nan_preserve = widths(modes.shaderSignedZeroInfNanPreserveFloat16,
                                             modes.shaderSignedZeroInfNanPreserveFloat32,
                                             modes.shaderSignedZeroInfNanPreserveFloat64),
      .rounding_mode_rte =
          widths(modes.shaderRoundingModeRTEFloat16, modes.shaderRoundingModeRTEFloat32,
                 modes.shaderRoundingModeRTEFloat64)};
}

void take_features(Hardware& hardware, const Features& offered) {
  GpuTarget& target = hardware.target;
  const bool has_f16 = offered.of_1_2.shaderFloat16 != 0;
  target.has_f64 = offered.all.features.shaderFloat64 != 0 &&
                   (target.spirv.signed_zero_inf_nan_preserve & 64) != 0;
  target.has_f16_conversion = has_f16 && (target.spirv.rounding_mode_rte &
                                          target.spirv.signed_zero_inf_nan_preserve & 16) != 0;
  target.has_packed_conversions = target.has_f16_conversion && offered.bfloat16.exists != 0;
  target.spirv.aliases_shared_memory =
      offered.shared_layout.workgroupMemoryExplicitLayout != 0 &&
      offered.shared_layout.workgroupMemoryExplicitLayout8BitAccess != 0 &&
      offered.shared_layout.workgroupMemoryExplicitLayout16BitAccess != 0;
  const Api& api = *hardware.api;
  if (offered.cooperative.matrices == 0 || !has_f16 || !api.GetCooperativeMatrixProperties ||
      target.subgroup_threads == 0 || target.subgroup_threads > warp_threads) {
    return;
  }
  const auto shapes =
      listed<CooperativeMatrixProperties>(api.GetCooperativeMatrixProperties, hardware.physical);
  target.f16_matrices = largest_shape(shapes, CooperativeMatrixProperties::f16);
  if (offered.bfloat16.matrices != 0)
    target.bf16_matrices = largest_shape(shapes, CooperativeMatrixProperties::bf16);
}

}  // namespace

Features::Features(const std::vector<const char*>& extensions) {
  chain(all, of_1_1);
  chain(all, of_1_2);
  chain(all, of_1_3);
  if (lists(extensions, shared_layout_extension)) chain(all, shared_layout);
  if (lists(extensions, cooperative_matrix_extension)) chain(all, cooperative);
  if (lists(extensions, bfloat16_extension)) chain(all, bfloat16);
}

std::vector<std::pair<const char*, VkBool32*>> Features::required() {
  return {{"shaderInt64", &all.features.shaderInt64},
          {"shaderInt16", &all.features.shaderInt16},
          {"shaderInt8", &of_1_2.shaderInt8},
          {"storageBuffer16BitAccess", &of_1_1.storageBuffer16BitAccess},
          {"storageBuffer8BitAccess", &of_1_2.storageBuffer8BitAccess},
          {"bufferDeviceAddress", &of_1_2.bufferDeviceAddress},
          {"vulkanMemoryModel", &of_1_2.vulkanMemoryModel},
          {"timelineSemaphore", &of_1_2.timelineSemaphore},
          {"subgroupSizeControl", &of_1_3.subgroupSizeControl},
          {"computeFullSubgroups", &of_1_3.computeFullSubgroups},
          {"maintenance4", &of_1_3.maintenance4}};
}

Hardware::Hardware(const Api& api, VkPhysicalDevice physical) : api(&api), physical(physical) {
  api.GetPhysicalDeviceProperties(physical, &properties);
  const char* name = properties.deviceName;
  version = fmt::format("{}.{}", VK_API_VERSION_MAJOR(properties.apiVersion),
                        VK_API_VERSION_MINOR(properties.apiVersion));
  if (properties.apiVersion < VK_API_VERSION_1_3)
    throw DeviceError(fmt::format("{} has Vulkan {}, and ferry needs 1.3 or later", name, version));

  std::set<std::string> offered_extensions;
  for (const auto& one :
       listed<VkExtensionProperties>(api.EnumerateDeviceExtensionProperties, physical, nullptr))
    offered_extensions.insert(one.extensionName);
  for (const char* extension : useful_extensions) {
    if (offered_extensions.contains(extension) && !environment_lists("FERRY_DISABLE", extension))
      extensions.push_back(extension);
  }
  const Properties known(api, physical, offered_extensions);
  Features offered(extensions);
  api.GetPhysicalDeviceFeatures2(physical, &offered.all);
  std::vector<const char*> missing;
  for (const auto& [feature, is_there] : offered.required()) {
    if (*is_there == 0) missing.push_back(feature);
  }
  if (known.of_1_2.shaderSignedZeroInfNanPreserveFloat32 == 0)
    missing.push_back("shaderSignedZeroInfNanPreserveFloat32");
  if (!missing.empty())
    throw DeviceError(fmt::format("{} lacks {}", name, fmt::join(missing, ", ")));

  version += fmt::format(" ({} {})", known.of_1_2.driverName, known.of_1_2.driverInfo);
  model = fmt::format("{} {:x}:{:x} {} {:x}", name, properties.vendorID, properties.deviceID,
                      version, properties.driverVersion);
  std::ranges::copy(known.of_1_1.deviceUUID, uuid.begin());
  queue_family = queue_family_of(api, physical, name);
  take_limits(target, known);
  take_features(*this, offered);
  must_ask_for_subgroups =
      target.subgroup_threads > 0 && known.of_1_3.minSubgroupSize != known.of_1_3.maxSubgroupSize;
  if (must_ask_for_subgroups) {
    const int64_t most =
        int64_t{known.of_1_3.maxComputeWorkgroupSubgroups} * target.subgroup_threads;
    target.max_block_threads = static_cast<int>(std::min<int64_t>(target.max_block_threads, most));
  }
}

bool Hardware::uses(std::string_view extension) const { return lists(extensions, extension); }

void Hardware::choose(Features& features) const {
  for (const auto& [name, is_on] : features.required()) *is_on = VK_TRUE;
  features.all.features.shaderFloat64 = target.has_f64;
  features.of_1_2.shaderFloat16 = target.has_f16_conversion || target.f16_matrices;
  features.shared_layout.workgroupMemoryExplicitLayout =
      features.shared_layout.workgroupMemoryExplicitLayout8BitAccess =
          features.shared_layout.workgroupMemoryExplicitLayout16BitAccess =
              target.spirv.aliases_shared_memory;
  features.cooperative.matrices = target.f16_matrices || target.bf16_matrices;
  features.bfloat16.exists = target.has_packed_conversions || target.bf16_matrices;
  features.bfloat16.matrices = static_cast<bool>(target.bf16_matrices);
}

}  // namespace ferry::core::vulkan
