#pragma once

#include "api.hpp"
#include "runtime/cuda_backend.hpp"

namespace ferry::core::cuda {

/// Compiles PTX with the driver and loads it on the device.
std::shared_ptr<const GpuProgram> build_program(const Api& api, CudaBackend& device,
                                                const KernelSource& source);

}  // namespace ferry::core::cuda
