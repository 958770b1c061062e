#include "api.hpp"

#include <fmt/format.h>

namespace ferry::core::cuda {

std::string explain(int status) {
  constexpr std::pair<int, const char*> meanings[] = {
      {1, "invalid value"},
      {CUDA_ERROR_OUT_OF_MEMORY, "out of memory"},
      {3, "the driver is not initialised"},
      {4, "the driver is shutting down"},
      {CUDA_ERROR_STUB_LIBRARY, "this library is the toolkit's link stub, not a driver"},
      {46, "the GPU is busy or reserved by another process"},
      {CUDA_ERROR_NO_DEVICE, "the driver sees no device"},
      {101, "invalid device"},
      {200, "invalid kernel image"},
      {201, "invalid context"},
      {209, "no binary for this GPU"},
      {214, "uncorrectable memory error"},
      {218, "invalid PTX"},
      {221, "the driver's PTX compiler, libnvidia-ptxjitcompiler.so.1, is missing"},
      {222, "the PTX is too new for this driver"},
      {304, "a call to the operating system failed"},
      {400, "invalid handle"},
      {500, "symbol not found"},
      {700, "a kernel used an illegal address"},
      {701, "too many resources for the launch"},
      {702, "a kernel ran past the display's time limit"},
      {715, "a kernel met an illegal instruction"},
      {716, "a kernel used a misaligned address"},
      {719, "a kernel failed"},
      {CUDA_ERROR_SYSTEM_NOT_READY, "the system is not ready"},
      {CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "the library and the kernel module differ in version"},
      {CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE,
       "this GPU does not support the forward-compatibility driver"},
      {900, "not permitted while a stream is captured"},
      {901, "an earlier error spoiled the capture"},
  };
  for (const auto& [code, meaning] : meanings) {
    if (code == status) return fmt::format("{} (CUDA error {})", meaning, status);
  }
  return fmt::format("CUDA error {}", status);
}

}  // namespace ferry::core::cuda
