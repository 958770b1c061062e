#pragma once

#include <optional>

#include "api.hpp"
#include "device/cuda/cuda_backend.hpp"

namespace ferry::core::cuda {

/// A driver that has been initialised.
struct Driver {
  Api api;
  std::optional<HopperApi> hopper;
  /// Tells its compiler from any other. If it is empty, no kernel is kept on disk.
  std::string identity;
  DriverLifetime lifetime{"CUDA"};
};

/// Only asks about the device. Its context, which is slow to make and takes memory, waits for work.
CudaBackend* make_device(const Driver& driver, int ordinal);

}  // namespace ferry::core::cuda
