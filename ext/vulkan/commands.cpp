#include "commands.hpp"

#include <cstring>

#include "base/arithmetic.hpp"

namespace ferry::core::vulkan {
namespace {

constexpr int64_t page_bytes = 64 << 10;
constexpr VkPipelineStageFlags computing = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                               copying = VK_PIPELINE_STAGE_TRANSFER_BIT,
                               on_host = VK_PIPELINE_STAGE_HOST_BIT;

VkAccessFlags writes_of(VkPipelineStageFlags stages) {
  return ((stages & computing) != 0 ? VK_ACCESS_SHADER_WRITE_BIT : 0) |
         ((stages & copying) != 0 ? VK_ACCESS_TRANSFER_WRITE_BIT : 0);
}

VkAccessFlags reads_of(VkPipelineStageFlags stage) {
  if (stage == on_host) return VK_ACCESS_HOST_READ_BIT;
  return stage == computing ? VK_ACCESS_SHADER_READ_BIT : VK_ACCESS_TRANSFER_READ_BIT;
}

}  // namespace

Commands::Commands(Context& context) : context_(context), api_(context.api) {
  const VkCommandPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                     .queueFamilyIndex = context.hardware.queue_family};
  api_.CreateCommandPool(context.device, &info, nullptr, &pool_);
}

Commands::~Commands() {
  api_.DestroyCommandPool(context_.device, pool_, nullptr);
  for (const Page& page : pages_) {
    api_.DestroyDescriptorPool(context_.device, page.pool, nullptr);
    context_.arguments.release(page.address);
  }
  release_staged();
}

void Commands::release_staged() {
  for (const VkDeviceAddress address : staged_) context_.staging.release(address);
  staged_.clear();
}

void Commands::begin(bool is_replayed) {
  if (buffer_ == VK_NULL_HANDLE) {
    const VkCommandBufferAllocateInfo one{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                          .commandPool = pool_,
                                          .commandBufferCount = 1};
    api_.AllocateCommandBuffers(context_.device, &one, &buffer_);
  } else {
    api_.ResetCommandPool(context_.device, pool_, 0);
  }
  release_staged();
  operations = 0;
  length_ = 0;
  page_ = 0;
  used_of_page_ = staged_bytes_ = 0;
  running_ = computing | copying;
  const VkCommandBufferBeginInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                      .flags = is_replayed
                                                   ? VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
                                                   : VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  api_.BeginCommandBuffer(buffer_, &info);
}

// Barriers form a chain, so each need name only the stages on its two sides.
void Commands::wait_before(VkPipelineStageFlags stage, bool is_free) {
  ++length_;
  if (is_free && running_ == stage) return;
  const VkMemoryBarrier barrier{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                .srcAccessMask = writes_of(running_),
                                .dstAccessMask = reads_of(stage) | writes_of(stage)};
  api_.CmdPipelineBarrier(buffer_, running_, stage, 0, 1, &barrier, 0, nullptr, 0, nullptr);
  running_ = stage;
}

void Commands::add_page() {
  Page page{context_.arguments.demand(page_bytes)};
  const Heap::Place place = context_.arguments.find(page.address);
  page.mapped = place.mapped;
  constexpr VkDescriptorType type = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC;
  const VkDescriptorPoolSize size{type, 1};
  const VkDescriptorPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                        .maxSets = 1,
                                        .poolSizeCount = 1,
                                        .pPoolSizes = &size};
  try {
    api_.CreateDescriptorPool(context_.device, &pool, nullptr, &page.pool);
    const VkDescriptorSetAllocateInfo set{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                          page.pool, 1, &context_.set_layout};
    api_.AllocateDescriptorSets(context_.device, &set, &page.set);
  } catch (...) {
    api_.DestroyDescriptorPool(context_.device, page.pool, nullptr);
    context_.arguments.release(page.address);
    throw;
  }
  const VkDescriptorBufferInfo range{place.buffer, place.offset, most_argument_bytes};
  const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                   .dstSet = page.set,
                                   .descriptorCount = 1,
                                   .descriptorType = type,
                                   .pBufferInfo = &range};
  api_.UpdateDescriptorSets(context_.device, 1, &write, 0, nullptr);
  pages_.push_back(page);
}

void Commands::bind(std::span<const int64_t> arguments) {
  if (used_of_page_ + most_argument_bytes > page_bytes) {
    ++page_;
    used_of_page_ = 0;
  }
  if (page_ == pages_.size()) add_page();
  const auto offset = static_cast<uint32_t>(used_of_page_);
  std::memcpy(pages_[page_].mapped + offset, arguments.data(), arguments.size_bytes());
  used_of_page_ += round_up(static_cast<int64_t>(arguments.size_bytes()), 256);
  api_.CmdBindDescriptorSets(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE, context_.layout, 0, 1,
                             &pages_[page_].set, 1, &offset);
}

void Commands::dispatch(VkPipeline pipeline, std::span<const int64_t> arguments, uint32_t blocks,
                        bool is_free) {
  const size_t pushed = std::min(
      arguments.size(), context_.hardware.target.spirv.push_constant_bytes / sizeof(int64_t));
  if (pushed < arguments.size()) bind(arguments.subspan(pushed));
  wait_before(computing, is_free);
  api_.CmdBindPipeline(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
  api_.CmdPushConstants(buffer_, context_.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                        pushed * sizeof(int64_t), arguments.data());
  api_.CmdDispatch(buffer_, blocks, 1, 1);
}

void Commands::copy(const Heap::Place& to, const Heap::Place& from, int64_t bytes, bool is_free) {
  wait_before(copying, is_free);
  const VkBufferCopy range{from.offset, to.offset, static_cast<VkDeviceSize>(bytes)};
  api_.CmdCopyBuffer(buffer_, from.buffer, to.buffer, 1, &range);
}

void Commands::upload(const Heap::Place& to, const void* from, int64_t bytes) {
  const Heap::Place staged =
      context_.staging.find(staged_.emplace_back(context_.staging.demand(bytes)));
  std::memcpy(staged.mapped, from, bytes);
  staged_bytes_ += bytes;
  copy(to, staged, bytes, false);
}

void Commands::end() {
  wait_before(on_host, false);
  api_.EndCommandBuffer(buffer_);
}

}  // namespace ferry::core::vulkan
