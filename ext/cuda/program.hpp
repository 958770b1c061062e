#pragma once

#include "device.hpp"

namespace ferry::core::cuda {

/// Compiles PTX with the driver, unless the cache on disk has the result, and loads it on the
/// device.
std::shared_ptr<const GpuProgram> build_program(const Driver& driver, CudaBackend& device,
                                                const KernelSource& source);

}  // namespace ferry::core::cuda
