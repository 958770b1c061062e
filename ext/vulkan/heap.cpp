#include "heap.hpp"

#include <algorithm>
#include <bit>

#include "ferry/error.hpp"

namespace ferry::core::vulkan {
namespace {

/// No device asks more of a uniform buffer's alignment.
constexpr int64_t smallest_slot = 256;
constexpr VkMemoryPropertyFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
                                cached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
                                mappable = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
                                           VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;

bool has(const VkMemoryType& type, VkMemoryPropertyFlags flags) {
  return (type.propertyFlags & flags) == flags;
}

bool shares_host_memory(const Hardware& hardware) {
  return hardware.target.is_integrated || hardware.target.runs_on_host;
}

struct MemoryState {
  explicit MemoryState(const Hardware& hardware)
      : has_budget(hardware.uses(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME)) {
    if (has_budget) chain(all, budget);
    hardware.api->GetPhysicalDeviceMemoryProperties2(hardware.physical, &all);
  }

  const VkMemoryType& type(uint32_t number) const {
    return all.memoryProperties.memoryTypes[number];
  }
  int64_t size(uint32_t heap) const {
    return static_cast<int64_t>(all.memoryProperties.memoryHeaps[heap].size);
  }
  /// Beyond its budget a driver does not fail, but pages memory out.
  int64_t room(uint32_t heap, int64_t taken) const {
    return has_budget ? static_cast<int64_t>(budget.heapBudget[heap] - budget.heapUsage[heap])
                      : size(heap) - taken;
  }

  bool has_budget;
  VkPhysicalDeviceMemoryProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
};

}  // namespace

std::vector<uint32_t> memory_types_for(const Hardware& hardware, Purpose purpose) {
  // Each is the flags that a type must have, and those that it must not.
  std::vector<std::pair<VkMemoryPropertyFlags, VkMemoryPropertyFlags>> wishes = {
      {local | mappable | cached, 0}, {local | mappable, 0}, {mappable, 0}};
  if (purpose == Purpose::staging)
    wishes = {{mappable | cached, local}, {mappable | cached, 0}, {mappable, 0}};
  const MemoryState state(hardware);
  const uint32_t count = state.all.memoryProperties.memoryTypeCount;
  if (purpose == Purpose::tensors && !shares_host_memory(hardware)) {
    wishes = {{local, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT}};
    const auto is_hidden = [](const VkMemoryType& type) {
      return has(type, local) && !has(type, mappable);
    };
    if (std::none_of(&state.type(0), &state.type(0) + count, is_hidden)) wishes = {{local, 0}};
  }
  std::vector<uint32_t> types;
  for (const auto& [wanted, unwanted] : wishes) {
    for (uint32_t number = 0; number < count; ++number) {
      // Other flags mark memory that is protected, lazy or uncached on the device.
      const VkMemoryPropertyFlags barred = unwanted | ~(local | mappable | cached);
      if (has(state.type(number), wanted) && (state.type(number).propertyFlags & barred) == 0 &&
          std::ranges::count(types, number) == 0) {
        types.push_back(number);
      }
    }
  }
  return types;
}

int64_t memory_bytes_of(const Hardware& hardware) {
  const MemoryState state(hardware);
  std::set<uint32_t> heaps;
  int64_t bytes = 0;
  for (const uint32_t type : memory_types_for(hardware, Purpose::tensors)) {
    if (heaps.insert(state.type(type).heapIndex).second)
      bytes += state.size(state.type(type).heapIndex);
  }
  return bytes;
}

Heap::Heap(const Hardware& hardware, VkDevice device, Purpose purpose)
    : hardware_(hardware),
      api_(*hardware.api),
      device_(device),
      purpose_(purpose),
      types_(memory_types_for(hardware, purpose)) {}

bool Heap::take_memory(Allocation& allocation) {
  VkMemoryRequirements needs;
  api_.GetBufferMemoryRequirements(device_, allocation.buffer, &needs);
  const MemoryState state(hardware_);
  const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  for (const uint32_t number : types_) {
    allocation.type = state.type(number);
    const uint32_t heap = allocation.type.heapIndex;
    if ((needs.memoryTypeBits >> number & 1) == 0 ||
        allocation.bytes > state.room(heap, taken_[heap]))
      continue;
    const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                                    number};
    VkDeviceMemory memory = VK_NULL_HANDLE;
    const VkResult status = api_.AllocateMemory.attempt(device_, &info, nullptr, &memory);
    if (status == VK_ERROR_OUT_OF_DEVICE_MEMORY || status == VK_ERROR_OUT_OF_HOST_MEMORY) continue;
    api_.AllocateMemory.check(status);
    allocation.memory = memory;
    return true;
  }
  return false;
}

VkDeviceAddress Heap::add_allocation(int64_t bytes, int64_t slot_bytes) {
  const VkBufferCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = static_cast<VkDeviceSize>(bytes),
      .usage = VkBufferUsageFlags{VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT} |
               VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
               (purpose_ == Purpose::arguments ? VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
                                               : VK_BUFFER_USAGE_STORAGE_BUFFER_BIT)};
  Allocation allocation{.bytes = bytes, .slot_bytes = slot_bytes};
  try {
    api_.CreateBuffer(device_, &info, nullptr, &allocation.buffer);
  } catch (const OutOfMemoryError&) {
    return 0;
  }
  try {
    if (!take_memory(allocation)) {
      destroy(allocation);
      return 0;
    }
    api_.BindBufferMemory(device_, allocation.buffer, allocation.memory, 0);
    if (purpose_ != Purpose::tensors || shares_host_memory(hardware_))
      api_.MapMemory(device_, allocation.memory, 0, VK_WHOLE_SIZE, 0, &allocation.mapped);
  } catch (const Error&) {
    destroy(allocation);
    throw;
  }
  const VkBufferDeviceAddressInfo of{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                     .buffer = allocation.buffer};
  const VkDeviceAddress start = api_.GetBufferDeviceAddress(device_, &of);
  allocations_.emplace(start, allocation);
  taken_[allocation.type.heapIndex] += bytes;
  return start;
}

void Heap::destroy(const Allocation& allocation) const {
  api_.DestroyBuffer(device_, allocation.buffer, nullptr);
  api_.FreeMemory(device_, allocation.memory, nullptr);
}

VkDeviceAddress Heap::allocate(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (bytes > largest_slot) return add_allocation(bytes, 0);
  const auto slot = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(bytes, smallest_slot)));
  std::set<VkDeviceAddress>& free = free_slots_[slot];
  if (free.empty()) {
    const int64_t whole = std::clamp(64 * slot, largest_slot / 4, 8 * largest_slot);
    const VkDeviceAddress start = add_allocation(whole, slot);
    if (start == 0) return 0;
    for (int64_t offset = 0; offset < whole; offset += slot)
      free.insert(free.end(), start + offset);
  }
  const VkDeviceAddress address = free.extract(free.begin()).value();
  ++std::prev(allocations_.upper_bound(address))->second.slots_in_use;
  return address;
}

VkDeviceAddress Heap::demand(int64_t bytes) {
  const VkDeviceAddress address = allocate(bytes);
  if (address == 0)
    throw OutOfMemoryError("the driver had no room for a buffer that the host can reach");
  return address;
}

void Heap::release(VkDeviceAddress address, const std::function<void()>& wait_for_queue) {
  std::unique_lock lock(mutex_);
  const auto found = std::prev(allocations_.upper_bound(address));
  if (Allocation& slots = found->second; slots.slot_bytes > 0) {
    std::set<VkDeviceAddress>& free = free_slots_[slots.slot_bytes];
    free.insert(address);
    if (--slots.slots_in_use > 0 || !wait_for_queue) return;
    free.erase(free.find(found->first), free.lower_bound(found->first + slots.bytes));
  }
  const Allocation allocation = allocations_.extract(found).mapped();
  taken_[allocation.type.heapIndex] -= allocation.bytes;
  ++destroyed_;
  lock.unlock();
  if (wait_for_queue) wait_for_queue();
  destroy(allocation);
}

Heap::Place Heap::find(VkDeviceAddress address) {
  const std::lock_guard lock(mutex_);
  const auto& [start, allocation] = *std::prev(allocations_.upper_bound(address));
  char* mapped = allocation.mapped != nullptr
                     ? static_cast<char*>(allocation.mapped) + (address - start)
                     : nullptr;
  return {allocation.buffer, address - start, mapped,
          mapped != nullptr && has(allocation.type, cached)};
}

int64_t Heap::destroyed() {
  const std::lock_guard lock(mutex_);
  return destroyed_;
}

}  // namespace ferry::core::vulkan
