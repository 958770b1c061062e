#include "device/making_room.hpp"

#include "base/format.hpp"
#include "device/cuda/cuda_backend.hpp"

namespace ferry::core {

bool make_room(Backend& device) {
  if (device.kind() == DeviceKind::cuda &&
      CudaBackend::Scope(static_cast<CudaBackend&>(device)).is_capturing()) {
    return false;
  }
  device.pool().trim();
  device.synchronize();
  return true;
}

OutOfMemoryError device_is_full(Backend& device, const std::string& cause, int64_t bytes_in_use) {
  return OutOfMemoryError(fmt::format(
      "{} is out of memory: {}, and ferry already uses {} of its {}. "
      "Use a smaller batch or model, or stop other programs on the device.",
      device.name(), cause, format_bytes(bytes_in_use), format_bytes(device.memory_bytes())));
}

OutOfMemoryError too_large_to_allocate(int64_t bytes, int64_t limit) {
  return OutOfMemoryError(
      fmt::format("A tensor of {} is needed, and the device's driver allows at most {} in one "
                  "allocation, however much "
                  "memory is free. Use a smaller batch.",
                  format_bytes(bytes), format_bytes(limit)));
}

}  // namespace ferry::core
