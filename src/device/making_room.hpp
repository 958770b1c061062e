#pragma once

#include "device/backend.hpp"
#include "ferry/error.hpp"

namespace ferry::core {

/// Gives back the pool's cache and what destructors have left for later. False during a capture,
/// which that would spoil.
bool make_room(Backend& device);

/// Adds the device's figures to `cause`, and the remedy.
OutOfMemoryError device_is_full(Backend& device, const std::string& cause, int64_t bytes_in_use);

/// For a device that limits the size of one allocation.
OutOfMemoryError too_large_to_allocate(int64_t bytes, int64_t limit);

/// A driver needs the device's memory for more than buffers: for code, graphs, streams and the
/// stacks of a launch. If `call` runs out, it is made once more, with all the room there is.
template <class Call>
auto with_room(Backend& device, const Call& call) {
  for (bool is_first = true;; is_first = false) {
    try {
      return call();
    } catch (const OutOfMemoryError& error) {
      if (is_first && make_room(device)) continue;
      throw device_is_full(device, error.what(), device.pool().usage().in_use);
    }
  }
}

}  // namespace ferry::core
