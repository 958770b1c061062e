#include "pipeline.hpp"

#include <fmt/ranges.h>

#include <cstring>

#include "base/disk_cache.hpp"
#include "ferry/error.hpp"
#include "platform/environment.hpp"

namespace ferry::core::vulkan {
namespace {

constexpr const char* topic = "kernels";

/// Destroys an object of the device's when it goes out of scope.
template <class Handle, class Destroy>
auto owning(const Context& context, Handle handle, const Destroy& destroy) {
  return std::shared_ptr<void>(
      nullptr, [&context, handle, &destroy](void*) { destroy(context.device, handle, nullptr); });
}

VkPipeline compile(const Context& context, const KernelSource& source, VkPipelineCache cache) {
  const Api& api = context.api;
  std::vector<uint32_t> words(source.text.size() / sizeof(uint32_t));
  std::memcpy(words.data(), source.text.data(), words.size() * sizeof(uint32_t));
  const VkShaderModuleCreateInfo code{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = words.size() * sizeof(uint32_t),
                                      .pCode = words.data()};
  VkShaderModule module = VK_NULL_HANDLE;
  api.CreateShaderModule(context.device, &code, nullptr, &module);
  const auto owner = owning(context, module, api.DestroyShaderModule);

  VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module,
                .pName = source.name.c_str()},
      .layout = context.layout};
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroups{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = static_cast<uint32_t>(context.hardware.target.subgroup_threads)};
  if (source.uses_subgroups) {
    if (context.hardware.must_ask_for_subgroups) chain(info.stage, subgroups);
    if (source.block_threads % subgroups.requiredSubgroupSize == 0)
      info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  }
  VkPipeline pipeline = VK_NULL_HANDLE;
  api.CreateComputePipelines(context.device, cache, 1, &info, nullptr, &pipeline);
  return pipeline;
}

void keep(const Context& context, VkPipelineCache cache, const std::string& key) {
  const auto& read = context.api.GetPipelineCacheData;
  size_t bytes = 0;
  if (read.attempt(context.device, cache, &bytes, nullptr) != VK_SUCCESS) return;
  std::string data(bytes, '\0');
  if (read.attempt(context.device, cache, &bytes, data.data()) == VK_SUCCESS)
    write_cache(topic, key, std::string_view(data).substr(0, bytes));
}

}  // namespace

VkPipeline create_pipeline(const Context& context, const KernelSource& source,
                           const std::string& device_name) {
  const Hardware& hardware = context.hardware;
  const std::string key =
      fmt::format("{}\n{:02x}\n{}", hardware.model,
                  fmt::join(hardware.properties.pipelineCacheUUID, ""), source.text);
  const std::optional<std::string> kept = read_cache(topic, key);
  if (!kept)
    log_line("select", fmt::format("compiling the kernel {} for {}", source.name, device_name));
  // Each kernel has a cache to itself, so that threads and processes need not agree on one.
  const VkPipelineCacheCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                       .initialDataSize = kept ? kept->size() : 0,
                                       .pInitialData = kept ? kept->data() : nullptr};
  try {
    if (source.block_threads > hardware.target.max_block_threads)
      throw DeviceError(fmt::format("it needs {} threads in a block", source.block_threads));
    VkPipelineCache cache = VK_NULL_HANDLE;
    context.api.CreatePipelineCache(context.device, &info, nullptr, &cache);
    const auto owner = owning(context, cache, context.api.DestroyPipelineCache);
    VkPipeline pipeline = compile(context, source, cache);
    if (!kept) keep(context, cache, key);
    return pipeline;
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (const DeviceError& error) {
    throw DeviceError(fmt::format("Cannot build the kernel {}: {}", source.name, error.what()));
  }
}

}  // namespace ferry::core::vulkan
