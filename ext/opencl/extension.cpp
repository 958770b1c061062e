#include "runtime/extension.hpp"

#include "base/environment.hpp"
#include "device.hpp"

namespace ferry::core::opencl {
namespace {

class OpenclExtension final : public Extension {
 public:
  ExtensionStatus status() override {
    ExtensionStatus status{.reason = "no OpenCL driver is installed",
                           .fix = "Install the OpenCL driver of your GPU's maker."};
    std::vector<std::string> drivers = registered_drivers();
    if (drivers.empty()) drivers.emplace_back("libnvidia-opencl.so.1");
    for (const std::string& file : drivers) {
      try {
        const SharedLibrary driver(file);
        for (const Hardware& hardware : usable_hardware(driver)) {
          devices_.push_back(make_device(hardware, static_cast<int>(devices_.size())));
        }
        status = {.functional = true, .path = driver.path()};
      } catch (const Error& error) {
        if (!status.functional) status.reason = error.what();
      }
    }
    return status;
  }

  std::vector<Backend*> devices() override { return devices_; }

 private:
  std::vector<Backend*> devices_;
};

}  // namespace
}  // namespace ferry::core::opencl

FERRY_MODULE(ferry::core::opencl::OpenclExtension);
