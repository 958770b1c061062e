#include <fmt/format.h>

#include "connection.hpp"
#include "plugins/discovery.hpp"
#include "plugins/smoke_test.hpp"

namespace ferry::core::nccl {
namespace {

constexpr const char* get_nccl =
    "Install the NCCL for your driver's CUDA, as with `pip install nvidia-nccl-cu12`. Without it, "
    "GPUs exchange gradients through host memory.";

/// The first whose version counts in ten thousands.
constexpr int oldest_version = 20900;

std::string version_text(int code) {
  const int major_unit = code < 10000 ? 1000 : 10000;
  return fmt::format("{}.{}.{}", code / major_unit, code % major_unit / 100, code % 100);
}

class NcclExtension final : public NcclLibrary {
 public:
  NcclExtension() : NcclLibrary("nccl", "NCCL") {}

  Channel connect(Communicator& ranks, CudaBackend& device) override {
    return nccl::connect(api_.emplace(Api{SharedLibrary(file())}), ranks, device);
  }

  void examine(Examination& examination) override {
    CudaLibrary::examine(examination);
    if (!examination.given.contains("driver")) return;
    examination.begin("running a first allreduce");
    const Api api{SharedLibrary(examination.file)};
    try_on_any(extension_devices("cuda"),
               [&](Backend& device) { try_alone(api, static_cast<CudaBackend&>(device)); });
  }

 private:
  std::vector<std::string> installs() override {
    std::vector<std::string> files = find_libraries("libnccl.so.2");
    if (files.empty()) throw Unfit("NCCL (libnccl.so.2) was not found", get_nccl);
    return files;
  }

  Needs inspect(Examination& examination) override {
    const SharedLibrary loaded(examination.file);
    examination.begin("being asked its version");
    int version = 0;
    Call<int*>(loaded, "ncclGetVersion")(&version);
    examination.note("version", version_text(version));
    if (version < oldest_version) {
      throw Unfit(fmt::format("NCCL {} is too old; ferry needs {} or later", version_text(version),
                              version_text(oldest_version)),
                  get_nccl);
    }
    const Api every_symbol{loaded};
    // It does not say which CUDA or GPUs it was built for, so that is left to the trial.
    return {0, 0, any_newer_gpu};
  }

  std::vector<Problem> trial_problems() override { return {}; }
  std::vector<Candidate> candidates_on(CudaBackend& /*device*/,
                                       const Problem& /*problem*/) override {
    return {};
  }

  std::optional<Api> api_;
};

}  // namespace
}  // namespace ferry::core::nccl

FERRY_MODULE(ferry::core::nccl::NcclExtension);
