#include "plugins/extension.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "device.hpp"
#include "platform/environment.hpp"
#include "plugins/probe.hpp"
#include "plugins/smoke_test.hpp"

namespace ferry::core::opencl {
namespace {

constexpr const char* adding_kernel = R"(
kernel void add_scalar(global char* buffer, ulong offset, long scalar) {
  *(global long*)(buffer + offset) += scalar;
})";

/// Unlike other libraries, every driver that passes is used: each has its own devices.
class OpenclExtension final : public Extension {
 public:
  ExtensionStatus status() override {
    std::vector<ExtensionStatus> drivers;
    for (const std::string& file : installed_drivers()) drivers.push_back(probed(file));
    if (drivers.empty()) {
      return {.reason = "no OpenCL driver is installed",
              .fix =
                  "Install the one for your GPU: intel-opencl-icd, rocm-opencl-runtime or "
                  "mesa-opencl-icd."};
    }
    // So a GPU is opencl:0, and its driver is the one that the status describes.
    std::stable_sort(drivers.begin(), drivers.end(), [](const auto& a, const auto& b) {
      return std::pair(!a.functional, a.has_only_cpus) < std::pair(!b.functional, b.has_only_cpus);
    });
    ExtensionStatus status = drivers[0];
    for (const ExtensionStatus& driver : drivers) {
      if (driver.functional) fit_drivers_.push_back(driver.path);
      if (&driver == &drivers[0]) continue;
      status.others.push_back(
          {driver.path, driver.version, driver.functional ? "it is used too" : driver.reason});
    }
    return status;
  }

  std::vector<Backend*> devices() override {
    std::call_once(started_, [this] {
      for (const std::string& file : fit_drivers_) {
        try {
          add_devices(usable_hardware(SharedLibrary(file)));
        } catch (const Error& error) {
          warn_once(fmt::format("going on without {}: {}", file, error.what()));
        }
      }
    });
    return devices_;
  }

  void examine(Examination& examination) override {
    const SharedLibrary driver(examination.file);
    examination.begin("listing its devices");
    const std::vector<Hardware> hardware = usable_hardware(driver);
    examination.note("version", device_text(hardware[0].device, CL_DEVICE_VERSION));
    add_devices(hardware);
    // A driver for the CPU takes seconds over its first kernel, and is used only when it is named.
    std::erase_if(devices_, [](Backend* device) {
      return static_cast<GpuBackend*>(device)->target().runs_on_host;
    });
    if (devices_.empty()) examination.note("only CPUs", "yes");
    examination.begin("running a first kernel");
    try_on_any(devices_, [](Backend& device) {
      try_adding_kernel(static_cast<GpuBackend&>(device), {"add_scalar", adding_kernel, 1});
    });
  }

 private:
  static ExtensionStatus probed(const std::string& file) {
    auto [status, facts] = probe("opencl", file);
    status.has_only_cpus = facts.contains("only CPUs");
    try {
      // The pass may be remembered from another machine, or from before a GPU was hidden.
      if (status.functional && !status.has_only_cpus) usable_hardware(SharedLibrary(file));
    } catch (const Error& fault) {
      reject(status, fault);
    }
    return status;
  }

  void add_devices(const std::vector<Hardware>& found) {
    for (const Hardware& hardware : found) {
      devices_.push_back(make_device(hardware, static_cast<int>(devices_.size())));
    }
  }

  std::vector<std::string> fit_drivers_;
  std::once_flag started_;
  std::vector<Backend*> devices_;
};

}  // namespace
}  // namespace ferry::core::opencl

FERRY_MODULE(ferry::core::opencl::OpenclExtension);
