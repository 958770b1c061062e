#pragma once

#include <array>
#include <mutex>

#include "api.hpp"

namespace ferry::core::cuda {

/// Uploads through a ring of pinned buffers. A copy from ordinary memory may wait for all that is
/// queued; this way the host waits only when it is a whole ring ahead of the device.
class StagingRing {
 public:
  static constexpr int64_t slot_bytes = 1 << 20, slots = 16;

  explicit StagingRing(const Api& api) : api_(api) {}

  /// The context must be current.
  void upload(DevicePointer to, const char* from, int64_t bytes, Handle stream);

 private:
  const Api& api_;
  std::mutex mutex_;
  void* pinned_ = nullptr;
  /// For each slot, an event that follows its last copy.
  std::array<Handle, slots> emptied_ = {};
  size_t next_ = 0;
  int64_t used_ = 0;  ///< Of that slot.
};

/// For uploads that are longer than a ring, such as a loader's batches of pictures. They have a
/// stream of their own, so that what other threads queue in the meantime runs beside them.
class LongUploads {
 public:
  explicit LongUploads(const Api& api) : api_(api), ring_(api) {}

  /// Follows what `stream` holds now, and precedes what it is given once this returns.
  /// The context must be current.
  void upload(DevicePointer to, const char* from, int64_t bytes, Handle stream);

 private:
  void make_follow(Handle follower, Handle leader);

  const Api& api_;
  std::mutex mutex_;
  StagingRing ring_;
  Handle stream_ = nullptr, event_ = nullptr;
};

}  // namespace ferry::core::cuda
