#include "runtime/extension.hpp"

#include <fmt/core.h>

#include "device.hpp"

namespace ferry::core::cuda {
namespace {

class CudaExtension final : public Extension {
 public:
  ExtensionStatus status() override {
    ExtensionStatus status;
    try {
      const StartApi start{SharedLibrary("libcuda.so.1")};
      status.path = start.library.path();
      start.init(0);
      int version = 0;
      start.version(&version);
      status.version = fmt::format("{}.{}", version / 1000, version % 1000 / 10);
      const Driver& driver = *new Driver{{start.library}, version};
      int count = 0;
      driver.api.device_count(&count);
      for (int ordinal = 0; ordinal < count; ++ordinal) {
        devices_.push_back(make_device(driver, ordinal));
      }
      status.functional = true;
    } catch (const Error& error) {
      status.reason = error.what();
      status.fix = "Install NVIDIA's driver.";
    }
    return status;
  }

  std::vector<Backend*> devices() override { return devices_; }

 private:
  std::vector<Backend*> devices_;
};

}  // namespace
}  // namespace ferry::core::cuda

FERRY_MODULE(ferry::core::cuda::CudaExtension);
