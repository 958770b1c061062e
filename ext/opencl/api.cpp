#include "api.hpp"

#include <fmt/format.h>

namespace ferry::core::opencl {

std::string explain(int status) {
  constexpr std::pair<int, const char*> meanings[] = {
      {CL_DEVICE_NOT_FOUND, "no device"},
      {-2, "the device is not available"},
      {-3, "the driver has no compiler"},
      {CL_MEM_OBJECT_ALLOCATION_FAILURE, "the device is out of memory"},
      {CL_OUT_OF_RESOURCES, "out of resources, or a kernel failed"},
      {CL_OUT_OF_HOST_MEMORY, "the host is out of memory"},
      {-11, "the program does not compile"},
      {-14, "earlier work failed"},
      {-30, "invalid value"},
      {-36, "invalid queue, as after a kernel has failed"},
      {-46, "no kernel has this name"},
      {-49, "the kernel has fewer parameters"},
      {-52, "the kernel has more parameters"},
      {-54, "the block is too large for this kernel"},
      {CL_INVALID_BUFFER_SIZE, "the buffer is larger than the device allows"},
      {CL_PLATFORM_NOT_FOUND_KHR, "no platform"},
  };
  for (const auto& [code, meaning] : meanings) {
    if (code == status) return fmt::format("{} (OpenCL error {})", meaning, status);
  }
  return fmt::format("OpenCL error {}", status);
}

}  // namespace ferry::core::opencl
