#include "plugins/extension.hpp"

#include <fmt/format.h>

#include "device.hpp"
#include "plugins/discovery.hpp"
#include "plugins/probe.hpp"
#include "plugins/smoke_test.hpp"

namespace ferry::core::cuda {
namespace {

constexpr int oldest_version = 11000;

constexpr const char* install_driver =
    "On a machine with an NVIDIA GPU, install its driver (Debian: nvidia-driver and libcuda1), or "
    "start the container with --gpus all.";

constexpr const char* adding_kernel = R"(
.version 6.0
.target sm_50
.address_size 64
.visible .entry add_scalar(.param .u64 buffer, .param .u64 scalar) {
  .reg .u64 %address, %addend, %sum;
  ld.param.u64 %address, [buffer];
  ld.param.u64 %addend, [scalar];
  ld.u64 %sum, [%address];
  add.u64 %sum, %sum, %addend;
  st.u64 [%address], %sum;
  ret;
}
)";

const char* remedy_for(int init_status) {
  switch (init_status) {
    case CUDA_ERROR_STUB_LIBRARY:
      return "Take the stub's folder out of LD_LIBRARY_PATH or delete the link to it, and install "
             "NVIDIA's driver.";
    case CUDA_ERROR_NO_DEVICE:
      return "Run on a machine with an NVIDIA GPU. If this is one, check CUDA_VISIBLE_DEVICES, "
             "that "
             "nvidia-smi sees the GPU, and that a container was started with --gpus all.";
    case CUDA_ERROR_SYSTEM_NOT_READY: return "Start the nvidia-fabricmanager service.";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
      return "Restart the machine, so that the kernel module is the one that was last installed.";
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
      return "Remove the cuda-compat package, and upgrade the driver instead.";
    default: return "Check that nvidia-smi works; reload the nvidia_uvm module or restart.";
  }
}

/// "12.4", the newest CUDA that the driver runs. Empty for a stub, which does not say.
std::string version_of(const SharedLibrary& library) {
  int version = 0;
  if (StartApi{library}.version.attempt(&version) != 0 || version == 0) return {};
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

/// Many releases run one CUDA version, but the file behind libcuda.so.1 is named after its own.
std::string identity_of(const ExtensionStatus& status) {
  std::error_code ignored;
  const std::filesystem::path file = std::filesystem::canonical(status.path, ignored);
  return fmt::format("{} {} {}", status.version, file.filename().string(),
                     std::filesystem::file_size(file, ignored));
}

std::vector<Backend*> start_driver(const SharedLibrary& library, const std::string& identity) {
  const StartApi start{library};
  int version = 0;
  if (start.version.attempt(&version) == 0 && version > 0 && version < oldest_version) {
    throw Unfit(fmt::format("it is too old: it runs CUDA {}, and ferry needs 11.0 or later",
                            version_of(library)),
                "Upgrade NVIDIA's driver to release 450 or later.");
  }
  if (const int status = start.init.attempt(0); status != 0) {
    throw Unfit("cuInit failed: " + explain(status), remedy_for(status));
  }
  Driver& driver = *new Driver{{library}, {}, identity};
  if (version >= HopperApi::oldest_version) driver.hopper = HopperApi{library};
  int count = 0;
  driver.api.device_count(&count);
  if (count <= 0) throw Unfit(explain(CUDA_ERROR_NO_DEVICE), remedy_for(CUDA_ERROR_NO_DEVICE));
  std::vector<Backend*> devices(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) devices[ordinal] = make_device(driver, ordinal);
  return devices;
}

class CudaExtension final : public Extension {
 public:
  ExtensionStatus status() override {
    // A second driver cannot work beside one that the process already has.
    std::vector<std::string> files = mapped_libraries_named("libcuda.so");
    if (files.empty()) files = find_libraries("libcuda.so.1");
    if (files.empty()) {
      return {.reason = "libcuda.so.1, NVIDIA's driver, was not found", .fix = install_driver};
    }
    // A child that examines cuDNN or cuBLAS has loaded the driver that its parent is using.
    ExtensionStatus status =
        is_probe_process() ? ExtensionStatus{true, files[0]} : first_fit("cuda", files).status;
    try {
      if (status.functional)
        devices_ = start_driver(SharedLibrary(status.path), identity_of(status));
    } catch (const Error& fault) {
      reject(status, fault);
    }
    return status;
  }

  std::vector<Backend*> devices() override { return devices_; }

  void examine(Examination& examination) override {
    const SharedLibrary library(examination.file);
    examination.begin("starting");
    examination.note("version", version_of(library));
    // Without the cache, since the point is to see its compiler work.
    const std::vector<Backend*> devices = start_driver(library, "");
    examination.begin("running a first kernel");
    try {
      try_on_any(devices, [](Backend& device) {
        try_adding_kernel(static_cast<GpuBackend&>(device), {"add_scalar", adding_kernel, 1});
      });
    } catch (const Error& fault) {
      throw Unfit(fault.what(),
                  "See with nvidia-smi whether another program holds the GPU or all its memory. If "
                  "none does, reinstall NVIDIA's driver.");
    }
  }

 private:
  std::vector<Backend*> devices_;
};

}  // namespace
}  // namespace ferry::core::cuda

FERRY_MODULE(ferry::core::cuda::CudaExtension);
