#pragma once

// The GPUs that are in the machine, whether or not any software can use them.

#include <span>
#include <string>
#include <vector>

namespace ferry::core {

/// PCI vendor numbers.
enum GpuMaker : int { amd = 0x1002, nvidia = 0x10de, intel = 0x8086 };

struct IdleGpu {
  std::string description;  ///< "AMD GPU at PCI 0000:03:00.0"
  std::string fix;
};

/// The GPUs on the PCI bus whose makers are not among those that ferry has a device for.
std::vector<IdleGpu> gpus_without_runtime(std::span<const int> served_makers,
                                          const std::string& bus = "/sys/bus/pci/devices");

/// Text that changes with the GPUs whose files in /dev this process may open, and whenever their
/// kernel module is loaded again.
std::string gpu_device_files();

}  // namespace ferry::core
