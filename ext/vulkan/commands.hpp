#pragma once

#include <span>

#include "context.hpp"

namespace ferry::core::vulkan {

/// A command buffer, and the memory that its commands read from the host. Each command waits for
/// all before it, in this buffer or an earlier one, unless it `is_free` of those since the last
/// that waited. One thread may use it at a time.
class Commands {
 public:
  /// The most that a kernel's arguments may take beyond its push constants.
  static constexpr int64_t most_argument_bytes = 8192;

  explicit Commands(Context& context);
  Commands(const Commands&) = delete;
  Commands& operator=(const Commands&) = delete;
  /// The device must have finished with it.
  ~Commands();

  /// Forgets what it held, which the device must have finished.
  void begin(bool is_replayed);
  void dispatch(VkPipeline pipeline, std::span<const int64_t> arguments, uint32_t blocks,
                bool is_free);
  void copy(const Heap::Place& to, const Heap::Place& from, int64_t bytes, bool is_free);
  /// Of at most `Heap::largest_slot` bytes.
  void upload(const Heap::Place& to, const void* from, int64_t bytes);
  /// What it wrote can be read by the host once it has run.
  void end();

  VkCommandBuffer handle() const { return buffer_; }
  int length() const { return length_; }
  int64_t staged_bytes() const { return staged_bytes_; }

  double operations = 0;

 private:
  /// Room for arguments, with the descriptor by which kernels find it.
  struct Page {
    VkDeviceAddress address = 0;
    char* mapped = nullptr;
    VkDescriptorPool pool = VK_NULL_HANDLE;
    VkDescriptorSet set = VK_NULL_HANDLE;
  };

  void add_page();
  void bind(std::span<const int64_t> arguments);
  void wait_before(VkPipelineStageFlags stage, bool is_free);
  void release_staged();

  Context& context_;
  const Api& api_;
  VkCommandPool pool_ = VK_NULL_HANDLE;
  VkCommandBuffer buffer_ = VK_NULL_HANDLE;
  VkPipelineStageFlags running_ = 0;  ///< The stages of the commands since the last barrier.
  int length_ = 0;
  std::vector<Page> pages_;
  size_t page_ = 0;
  int64_t used_of_page_ = 0;
  std::vector<VkDeviceAddress> staged_;
  int64_t staged_bytes_ = 0;
};

}  // namespace ferry::core::vulkan
