#include "runtime/pool.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "runtime/backend.hpp"

namespace ferry::core {
namespace {

/// Eight sizes to each doubling, so that near sizes share blocks and at most an eighth is wasted.
int64_t block_size(int64_t bytes) {
  constexpr int64_t smallest_step = 256;
  constexpr int64_t largest_step = 2 << 20;
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  return round_up(std::max<int64_t>(bytes, 1), std::clamp(step, smallest_step, largest_step));
}

}  // namespace

Memory Pool::allocate(int64_t bytes) {
  const int64_t size = block_size(bytes);
  return {take(size), [this, size](void* handle) { put_back(handle, size); }};
}

void* Pool::take(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  void* handle = nullptr;
  const auto found = free_blocks_.find(bytes);
  if (found != free_blocks_.end() && !found->second.empty()) {
    handle = found->second.back();
    found->second.pop_back();
    usage_.cached -= bytes;
  } else {
    constexpr int64_t slack = 32 << 20;
    if (usage_.in_use + usage_.cached > 2 * peak_in_use_ + slack) release_cached();
    handle = backend_.allocate(bytes);
    if (handle == nullptr) {
      release_cached();
      handle = backend_.allocate(bytes);
    }
    if (handle == nullptr) {
      throw OutOfMemoryError(fmt::format(
          "{} is out of memory: {} more was needed, and ferry already uses {} of its {}. "
          "Use a smaller batch or model, or stop other programs on the device.",
          backend_.name(), format_bytes(bytes), format_bytes(usage_.in_use),
          format_bytes(backend_.memory_bytes())));
    }
  }
  usage_.in_use += bytes;
  peak_in_use_ = std::max(peak_in_use_, usage_.in_use);
  usage_.peak_reserved = std::max(usage_.peak_reserved, usage_.in_use + usage_.cached);
  return handle;
}

void Pool::put_back(void* handle, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  free_blocks_[bytes].push_back(handle);
  usage_.in_use -= bytes;
  usage_.cached += bytes;
}

void Pool::release_cached() {
  for (const auto& [size, handles] : free_blocks_) {
    for (void* handle : handles) backend_.release(handle);
  }
  free_blocks_.clear();
  usage_.cached = 0;
}

void Pool::trim() {
  const std::lock_guard lock(mutex_);
  release_cached();
}

PoolUsage Pool::usage() {
  const std::lock_guard lock(mutex_);
  return usage_;
}

}  // namespace ferry::core
