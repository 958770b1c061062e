#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

namespace ferry::core {

class Backend;

/// Device memory that lives as long as something points to it. It points to the Buffer's handle.
using Memory = std::shared_ptr<void>;

struct PoolUsage {
  int64_t in_use = 0;
  int64_t cached = 0;
  int64_t peak_reserved = 0;  ///< The most that was ever taken from the device at once.
};

/// Keeps freed blocks for reuse, because asking the device for memory is slow and may stall it.
/// However the sizes vary, it holds little more than the most that was ever in use on the host, and
/// at most about twice that on a GPU.
class Pool {
 public:
  explicit Pool(Backend& backend) : backend_(backend) {}

  /// If the device is full, gives the cached blocks back and tries again before it throws
  /// OutOfMemoryError.
  Memory allocate(int64_t bytes);
  /// Gives the cached blocks back to the device.
  void trim();
  PoolUsage usage();

 private:
  /// `bytes` becomes the size of the block, which may be larger.
  void* take(int64_t wanted, int64_t& bytes);
  bool would_hold_too_much(int64_t more) const;
  /// A loop whose blocks do not all fit in the cache would have their pages faulted in at each
  /// step. It shows by missing one exact size again and again, and the cache may then grow.
  void note_miss(int64_t wanted);
  void put_back(void* handle, int64_t bytes);
  void release_cached();
  void release_largest();

  Backend& backend_;
  std::mutex mutex_;
  std::map<int64_t, std::vector<void*>> free_blocks_;
  PoolUsage usage_;
  int64_t peak_in_use_ = 0, slack_ = 0;
  std::map<int64_t, int> misses_;
};

}  // namespace ferry::core
