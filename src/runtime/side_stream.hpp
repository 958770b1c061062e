#pragma once

#include "runtime/collective.hpp"
#include "runtime/cuda_backend.hpp"

namespace ferry::core {

/// A CUDA device's second stream, on which transfers run one after another, beside its kernels.
/// One thread uses it at a time.
class SideStream {
 public:
  /// Queues an exchange on a CUstream, from and to the device's memory. The context is current.
  using Enqueue = std::function<void(const void* from, void* to, void* stream)>;
  /// Does an exchange in place, in host memory. The driver calls it, so it may not use CUDA.
  using HostExchange = std::function<void(const Exchange&, void* values)>;

  virtual ~SideStream() = default;

  /// The same for one GPU in every process, however each numbers them, and another for any other.
  virtual std::array<int64_t, 2> gpu_uuid() const = 0;
  /// A transfer whose result has so many bytes.
  virtual std::shared_ptr<Transfer> transfer(int64_t bytes, Enqueue enqueue) = 0;
  /// Transfers that copy to pinned host memory, exchange that, and copy it back.
  virtual Channel through_host(HostExchange exchange) = 0;
};

}  // namespace ferry::core
