#include "device/pool.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "device/backend.hpp"
#include "device/making_room.hpp"
#include "platform/forks.hpp"
#include "platform/limits/memory.hpp"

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
  int64_t size = block_size(bytes);
  void* handle = take(bytes, size);
  return {handle, [this, size](void* block) { put_back(block, size); }};
}

bool Pool::would_hold_too_much(int64_t more) const {
  // Freeing stalls a GPU, which shares its memory with nothing else in the program.
  if (!backend_.is_host()) return usage_.in_use + usage_.cached > 2 * peak_in_use_ + (32 << 20);
  const int64_t needed = std::max(peak_in_use_, usage_.in_use + more);
  return usage_.in_use + usage_.cached + more > needed + needed / 16 + (4 << 20) + slack_;
}

void Pool::note_miss(int64_t wanted) {
  constexpr int misses_of_a_loop = 8;
  if (misses_.size() > 4096) misses_.clear();
  if (++misses_[wanted] >= misses_of_a_loop) slack_ = std::min(slack_ + wanted, peak_in_use_);
}

void* Pool::take(int64_t wanted, int64_t& bytes) {
  const Lock lock(mutex_);
  void* handle = nullptr;
  const bool is_host = backend_.is_host();
  auto found = free_blocks_.find(bytes);
  if ((found == free_blocks_.end() || found->second.empty()) && would_hold_too_much(bytes)) {
    const auto end = free_blocks_.upper_bound(2 * bytes);
    found = std::find_if(free_blocks_.lower_bound(bytes), end,
                         [](const auto& blocks) { return !blocks.second.empty(); });
    if (found == end) found = free_blocks_.end();
  }
  if (found != free_blocks_.end() && !found->second.empty()) {
    bytes = found->first;
    handle = found->second.back();
    found->second.pop_back();
    usage_.cached -= bytes;
  } else {
    if (is_host && would_hold_too_much(bytes)) note_miss(wanted);
    // The rest of the program shares the host's memory, and cannot ask for the cache back.
    if (is_host ? usage_.cached > spare_memory() : would_hold_too_much(bytes)) release_cached();
    while (usage_.cached > 0 && would_hold_too_much(bytes)) release_largest();
    handle = backend_.allocate(bytes);
    if (handle == nullptr) {
      release_cached();
      handle = backend_.allocate(bytes);
    }
    if (handle == nullptr && is_host) throw out_of_host_memory(bytes);
    if (handle == nullptr) {
      throw device_is_full(backend_, format_bytes(bytes) + " more was needed", usage_.in_use);
    }
  }
  usage_.in_use += bytes;
  peak_in_use_ = std::max(peak_in_use_, usage_.in_use);
  usage_.peak_reserved = std::max(usage_.peak_reserved, usage_.in_use + usage_.cached);
  return handle;
}

void Pool::put_back(void* handle, int64_t bytes) {
  if (was_forked_midway()) return;
  const Lock lock(mutex_);
  usage_.in_use -= bytes;
  try {
    free_blocks_[bytes].push_back(handle);
    usage_.cached += bytes;
  } catch (const std::exception&) {
    // The host has no room for the list, and a deleter must not throw.
    backend_.release(handle);
  }
}

void Pool::release_cached() {
  for (const auto& [size, handles] : free_blocks_) {
    for (void* handle : handles) backend_.release(handle);
  }
  free_blocks_.clear();
  usage_.cached = 0;
}

void Pool::release_largest() {
  auto& [size, handles] = *free_blocks_.rbegin();
  if (handles.empty()) {
    free_blocks_.erase(std::prev(free_blocks_.end()));
    return;
  }
  backend_.release(handles.back());
  handles.pop_back();
  usage_.cached -= size;
}

void Pool::trim() {
  const Lock lock(mutex_);
  release_cached();
}

PoolUsage Pool::usage() {
  const Lock lock(mutex_);
  return usage_;
}

}  // namespace ferry::core
