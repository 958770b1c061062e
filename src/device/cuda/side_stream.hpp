#pragma once

#include "device/collective.hpp"
#include "device/cuda/cuda_backend.hpp"

namespace ferry::core {

/// A CUDA device's second stream, on which transfers run one after another, beside its kernels.
/// One thread starts them at a time.
class SideStream {
 public:
  /// Queues an exchange on a CUstream, from and to the device's memory. The context is current.
  using Enqueue = std::function<void(const void* from, void* to, void* stream)>;

  virtual ~SideStream() = default;

  /// The same for one GPU in every process, however each numbers them, and another for any other.
  virtual std::array<int64_t, 2> gpu_uuid() const = 0;
  /// A transfer whose result has so many bytes.
  virtual std::shared_ptr<Transfer> transfer(int64_t bytes, Enqueue enqueue) = 0;
  /// How many times a transfer has got to its end. It waits for none, and any thread may ask.
  virtual int64_t finished_transfers() = 0;
};

}  // namespace ferry::core
