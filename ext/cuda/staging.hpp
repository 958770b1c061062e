#pragma once

#include <array>
#include <mutex>

#include "api.hpp"

namespace ferry::core::cuda {

/// Uploads through a ring of pinned buffers. A copy from ordinary memory may wait for all that is
/// queued; this way the host waits only when it is a whole ring ahead of the device.
class StagingRing {
 public:
  explicit StagingRing(const Api& api) : api_(api) {}

  /// The context must be current.
  void upload(DevicePointer to, const char* from, int64_t bytes, Handle stream);

 private:
  static constexpr int64_t slot_bytes = 1 << 20;

  const Api& api_;
  std::mutex mutex_;
  void* pinned_ = nullptr;
  /// For each slot, an event that follows its last copy.
  std::array<Handle, 16> emptied_ = {};
  size_t next_ = 0;
};

}  // namespace ferry::core::cuda
