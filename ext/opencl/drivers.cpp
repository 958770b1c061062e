#include "drivers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <fstream>

#include "platform/environment.hpp"
#include "plugins/discovery.hpp"
#include "plugins/probe.hpp"

namespace ferry::core::opencl {
namespace {

namespace fs = std::filesystem;

std::string driver_named_in(const fs::path& icd_file) {
  std::string line;
  std::getline(std::ifstream(icd_file) >> std::ws, line);
  line.erase(line.find_last_not_of(" \t\r") + 1);
  return line;
}

/// Paths or sonames.
std::vector<std::string> driver_names() {
  std::vector<std::string> names = environment_paths("OCL_ICD_FILENAMES");
  fs::path place = environment("OCL_ICD_VENDORS");
  if (place.empty()) place = environment("OPENCL_VENDOR_PATH");
  if (place.empty()) {
    place = "/etc/OpenCL/vendors";
    // Containers are often given NVIDIA's driver without its .icd file.
    constexpr const char* nvidia = "libnvidia-opencl.so.1";
    if (!find_libraries(nvidia).empty()) names.emplace_back(nvidia);
  }
  std::vector<fs::path> files = entries_of(place);
  files.push_back(place);
  for (const fs::path& file : files) {
    if (file.extension() == ".icd") names.push_back(driver_named_in(file));
  }
  if (place.filename().string().find(".so") != std::string::npos) names.push_back(place);
  std::erase(names, "");
  return names;
}

std::vector<Handle> platforms_of(const SharedLibrary& driver) {
  using ListPlatforms = VendorCall<explain, unsigned, Handle*, unsigned*>;
  constexpr const char* name = "clIcdGetPlatformIDsKHR";
  void* function = driver.symbol<void*(const char*)>("clGetExtensionFunctionAddress")(name);
  if (function == nullptr) throw DeviceError(fmt::format("{} lacks {}", driver.path(), name));
  const ListPlatforms list(reinterpret_cast<ListPlatforms::Signature*>(function), name);
  unsigned count = 0;
  const int status = list.attempt(0, nullptr, &count);
  if (status == CL_PLATFORM_NOT_FOUND_KHR) return {};
  list.check(status);
  std::vector<Handle> platforms(count);
  if (count > 0) list(count, platforms.data(), nullptr);
  return platforms;
}

std::vector<Handle> devices_of(Handle platform) {
  const QueryApi api{table_of(platform)};
  unsigned count = 0;
  const int status = api.device_ids.attempt(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count);
  if (status == CL_DEVICE_NOT_FOUND) return {};
  api.device_ids.check(status);
  std::vector<Handle> devices(count);
  if (count > 0) api.device_ids(platform, CL_DEVICE_TYPE_ALL, count, devices.data(), nullptr);
  return devices;
}

/// Empty if ferry can use the device.
std::string objection_to(Handle device) {
  const std::string name = device_text(device, CL_DEVICE_NAME);
  const std::string version = device_text(device, CL_DEVICE_VERSION);
  std::pair number(0, 0);
  std::sscanf(version.c_str(), "OpenCL %d.%d", &number.first, &number.second);
  if (number < std::pair(1, 2)) {
    return fmt::format("{} has {}, and ferry needs 1.2 or later", name, version);
  }
  if (device_number<unsigned>(device, CL_DEVICE_COMPILER_AVAILABLE) == 0) {
    return fmt::format("{} has no compiler", name);
  }
  return {};
}

}  // namespace

std::vector<std::string> installed_drivers() {
  std::vector<std::string> files;
  for (const std::string& name : driver_names()) {
    const std::vector<std::string> copies =
        name.find('/') == name.npos ? find_libraries(name) : std::vector<std::string>{};
    const std::string& file = copies.empty() ? name : copies[0];
    const auto is_same = [&](const std::string& earlier) {
      std::error_code missing;
      return earlier == file || fs::equivalent(earlier, file, missing);
    };
    if (std::none_of(files.begin(), files.end(), is_same)) files.push_back(file);
  }
  return files;
}

std::vector<Hardware> usable_hardware(const SharedLibrary& driver) {
  std::vector<Hardware> usable;
  std::string last_objection = "the driver sees no device";
  for (Handle platform : platforms_of(driver)) {
    for (Handle device : devices_of(platform)) {
      if (std::string objection = objection_to(device); objection.empty()) {
        usable.push_back({platform, device});
      } else {
        last_objection = std::move(objection);
      }
    }
  }
  if (usable.empty() && driver.path().find("Rusticl") != std::string::npos &&
      environment("RUSTICL_ENABLE").empty()) {
    throw Unfit("Mesa's OpenCL offers no device unless RUSTICL_ENABLE names its driver",
                "Set RUSTICL_ENABLE to radeonsi for AMD's GPUs, or to iris for Intel's.");
  }
  if (usable.empty()) {
    throw Unfit(last_objection,
                "Install a current driver for your GPU, and check that you may open its files in "
                "/dev (the groups render and video).");
  }
  return usable;
}

}  // namespace ferry::core::opencl
