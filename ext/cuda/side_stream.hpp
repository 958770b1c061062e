#pragma once

#include "api.hpp"
#include "device/cuda/side_stream.hpp"

namespace ferry::core::cuda {

/// `handle` is the device's CUdevice. Like the device, the result is never destroyed.
SideStream* make_side_stream(const Api& api, CudaBackend& device, int handle);

}  // namespace ferry::core::cuda
