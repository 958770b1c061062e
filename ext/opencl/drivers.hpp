#pragma once

#include <string>
#include <vector>

#include "api.hpp"

namespace ferry::core::opencl {

/// The libraries that the .icd files name, and NVIDIA's. It heeds the variables that
/// libOpenCL.so.1 does: OCL_ICD_FILENAMES, OCL_ICD_VENDORS and OPENCL_VENDOR_PATH.
std::vector<std::string> installed_drivers();

struct Hardware {
  Handle platform, device;
};

/// Starts the driver and lists the devices that ferry can use. Throws DeviceError if it has none.
std::vector<Hardware> usable_hardware(const SharedLibrary& driver);

}  // namespace ferry::core::opencl
