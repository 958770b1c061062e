#include "context.hpp"

namespace ferry::core::vulkan {
namespace {

VkDevice create_device(const Hardware& hardware) {
  Features features(hardware.extensions);
  hardware.choose(features);
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = hardware.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      .pNext = &features.all,
      .queueCreateInfoCount = 1,
      .pQueueCreateInfos = &queue,
      .enabledExtensionCount = static_cast<uint32_t>(hardware.extensions.size()),
      .ppEnabledExtensionNames = hardware.extensions.data()};
  VkDevice device = VK_NULL_HANDLE;
  hardware.api->CreateDevice(hardware.physical, &info, nullptr, &device);
  return device;
}

}  // namespace

Context::Context(const Hardware& hardware)
    : hardware(hardware),
      api(*hardware.api),
      device(create_device(hardware)),
      tensors(hardware, device, Purpose::tensors),
      staging(hardware, device, Purpose::staging),
      arguments(hardware, device, Purpose::arguments) {
  const VkDescriptorSetLayoutBinding binding{0, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1,
                                             VK_SHADER_STAGE_COMPUTE_BIT};
  const VkDescriptorSetLayoutCreateInfo set{
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
      .bindingCount = 1,
      .pBindings = &binding};
  api.CreateDescriptorSetLayout(device, &set, nullptr, &set_layout);
  const VkPushConstantRange pushed{
      VK_SHADER_STAGE_COMPUTE_BIT, 0,
      static_cast<uint32_t>(hardware.target.spirv.push_constant_bytes)};
  const VkPipelineLayoutCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                        .setLayoutCount = 1,
                                        .pSetLayouts = &set_layout,
                                        .pushConstantRangeCount = 1,
                                        .pPushConstantRanges = &pushed};
  api.CreatePipelineLayout(device, &info, nullptr, &layout);
}

}  // namespace ferry::core::vulkan
