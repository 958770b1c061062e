#pragma once

#include "api.hpp"
#include "plugins/communicator.hpp"

namespace ferry::core::nccl {

/// Makes a communicator of all the ranks, and tries it. Throws DeviceError, with the remedy.
Channel connect(const Api& api, Communicator& ranks, CudaBackend& device);

/// Makes a communicator of one rank, tries it and destroys it.
void try_alone(const Api& api, CudaBackend& device);

}  // namespace ferry::core::nccl
