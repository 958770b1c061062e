#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ferry/export.hpp"
#include "ferry/internals.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// Where tensors live and are computed.
class Device {
 public:
  /// The CPU.
  Device();
  /// "cpu", "cuda", "cuda:1", "vulkan:0", "opencl:0", or "auto" for `default_device()`.
  /// Throws DeviceError, with the reason, if that device cannot be used.
  explicit Device(const std::string& name);

  /// "cpu", "cuda:0", "opencl:0"
  const std::string& name() const;
  /// The hardware, for people.
  std::string description() const;
  /// Waits until the device has done all that it was asked to. Reading a tensor does so anyway.
  void synchronize() const;
  /// The most memory that ferry has held on the device at one time.
  int64_t peak_reserved_bytes() const;

  bool operator==(const Device&) const = default;

 private:
  friend detail::Internals;
  void* backend_;
};

inline std::string to_string(const Device& device) { return device.name(); }

/// Every usable device, the CPU first.
std::vector<Device> devices();

/// The device that FERRY_DEVICE names; else a GPU of CUDA, Vulkan or OpenCL, else the CPU.
Device default_device();

/// Is there a usable GPU? Like the next two, it never throws or prints.
bool functional();
/// Does this extension work: "onednn", "cuda", "cublas", "cudnn", "vulkan", "opencl", "nccl",
/// "mpi", "tiff" or "curl"?
bool functional(const std::string& extension);
/// Why the extension does not work, and what to do about it. Empty if it works.
std::string why_not(const std::string& extension);

struct DoctorOptions {
  bool json = false;  ///< One JSON object, in place of lines for people.
};

/// What `ferry doctor` prints: the devices, and each extension's library or its reason and fix.
/// It tries out every library that this process has not asked about yet, which can take seconds.
std::string doctor_report(const DoctorOptions& options = {});

}  // namespace ferry
FERRY_EXPORT_END
