#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <set>

#include "hardware.hpp"

namespace ferry::core::vulkan {

enum class Purpose : uint8_t {
  tensors,
  staging,    ///< The host reads and writes it.
  arguments,  ///< The host writes it, and kernels read it.
};

/// The memory types that will do, the best first. A discrete GPU's tensors never spill into the
/// host's memory, where they would be many times slower without a word.
std::vector<uint32_t> memory_types_for(const Hardware& hardware, Purpose purpose);
/// Of the heaps that hold tensors.
int64_t memory_bytes_of(const Hardware& hardware);

/// Memory for one purpose, known by the device's addresses. A driver's allocations are slow and may
/// be limited to 4,096, so small blocks are slots in larger ones.
class Heap {
 public:
  static constexpr int64_t largest_slot = 1 << 20;

  struct Place {
    VkBuffer buffer;
    VkDeviceSize offset;
    char* mapped;  ///< Null if the host cannot reach it.
    bool is_quick_to_read;
  };

  Heap(const Hardware& hardware, VkDevice device, Purpose purpose);

  /// 0 if there is no room within the budget.
  VkDeviceAddress allocate(int64_t bytes);
  /// The same, but throws OutOfMemoryError.
  VkDeviceAddress demand(int64_t bytes);
  /// Calls `wait_for_queue` before it gives anything back to the driver. Without that, it keeps
  /// all.
  void release(VkDeviceAddress address, const std::function<void()>& wait_for_queue = {});
  Place find(VkDeviceAddress address);
  /// How many of its buffers it has destroyed.
  int64_t destroyed();

 private:
  struct Allocation {
    VkBuffer buffer = VK_NULL_HANDLE;
    VkDeviceMemory memory = VK_NULL_HANDLE;
    void* mapped = nullptr;
    VkMemoryType type = {};
    int64_t bytes = 0, slot_bytes = 0, slots_in_use = 0;
  };

  VkDeviceAddress add_allocation(int64_t bytes, int64_t slot_bytes);
  bool take_memory(Allocation& allocation);
  void destroy(const Allocation& allocation) const;

  const Hardware& hardware_;
  const Api& api_;
  VkDevice device_;
  Purpose purpose_;
  std::vector<uint32_t> types_;

  std::mutex mutex_;
  std::map<VkDeviceAddress, Allocation> allocations_;
  std::map<int64_t, std::set<VkDeviceAddress>> free_slots_;  ///< By size.
  std::array<int64_t, VK_MAX_MEMORY_HEAPS> taken_ = {};
  int64_t destroyed_ = 0;
};

}  // namespace ferry::core::vulkan
