#include <fmt/format.h>

#include <algorithm>

#include "api.hpp"
#include "runtime/communicator.hpp"
#include "runtime/discovery.hpp"
#include "runtime/side_stream.hpp"
#include "runtime/trial.hpp"

namespace ferry::core::nccl {
namespace {

constexpr const char* get_nccl =
    "Install the NCCL for your driver's CUDA, as with `pip install nvidia-nccl-cu12`. Without it, "
    "GPUs exchange gradients through host memory.";

/// The first whose calls can be captured, and the first whose version counts in ten thousands.
constexpr int oldest_version = 20900;

std::string version_text(int code) {
  const int major_unit = code < 10000 ? 1000 : 10000;
  return fmt::format("{}.{}.{}", code / major_unit, code % major_unit / 100, code % 100);
}

int type_of(DType dtype) {
  if (is_floating(dtype)) return dtype == DType::f64 ? ncclFloat64 : ncclFloat32;
  return dtype == DType::i64 ? ncclInt64 : ncclInt32;
}

int operation_of(Exchange::Kind kind) {
  if (kind == Exchange::Kind::sum) return ncclSum;
  return kind == Exchange::Kind::max ? ncclMax : ncclMin;
}

Channel channel_of(const Api& api, Handle ranks, CudaBackend& device) {
  return [&api, ranks, &device](const Exchange& exchange) {
    const auto enqueue = [&api, ranks, exchange](const void* from, void* to, Handle stream) {
      if (exchange.kind == Exchange::Kind::broadcast) {
        api.broadcast(from, to, exchange.bytes(), ncclUint8, exchange.root, ranks, stream);
      } else {
        api.allreduce(from, to, exchange.count, type_of(exchange.dtype),
                      operation_of(exchange.kind), ranks, stream);
      }
    };
    return device.side_stream().transfer(exchange.bytes(), enqueue);
  };
}

/// Sums a known vector. NCCL makes connections at their first use, which this keeps out of a
/// capture too.
void try_channel(const Channel& channel, CudaBackend& device, int ranks) {
  const Exchange sum = {Exchange::Kind::sum, DType::f32, 1024};
  const float addend = 3;
  std::vector<float> values(sum.count, addend);
  const Memory memory = device.pool().allocate(sum.bytes());
  device.upload({memory.get()}, values.data(), sum.bytes());
  const std::shared_ptr<Transfer> transfer = channel(sum);
  transfer->start({memory.get()});
  transfer->finish({memory.get()});
  device.download(values.data(), {memory.get()}, sum.bytes());
  if (std::count(values.begin(), values.end(), addend * ranks) != sum.count) {
    throw DeviceError("its first allreduce gave a wrong sum");
  }
}

class NcclExtension final : public NcclLibrary {
 public:
  NcclExtension() : NcclLibrary("nccl", "NCCL") {}

  /// The communicator is never destroyed: NCCL would first wait for every graph that uses it to be.
  Channel connect(Communicator& ranks, CudaBackend& device) override {
    const CudaBackend::Scope scope(device);
    const Api& api = api_.emplace(Api{SharedLibrary(file())});
    UniqueId id = {};
    if (ranks.rank() == 0) api.new_id(&id);
    ranks.exchange({Exchange::Kind::broadcast, DType::u8, sizeof id}, &id);
    Handle joined = nullptr;
    api.join(&joined, ranks.size(), id, ranks.rank());
    Channel channel = channel_of(api, joined, device);
    try_channel(channel, device, ranks.size());
    return channel;
  }

  void examine(Examination& examination) override {
    CudaLibrary::examine(examination);
    if (!examination.given.contains("driver")) return;
    examination.begin("running a first allreduce");
    const Api api{SharedLibrary(examination.file)};
    try_on_any(extension_devices("cuda"), [&](Backend& backend) {
      auto& device = static_cast<CudaBackend&>(backend);
      const CudaBackend::Scope scope(device);
      UniqueId id = {};
      api.new_id(&id);
      Handle alone = nullptr;
      api.join(&alone, 1, id, 0);
      try_channel(channel_of(api, alone, device), device, 1);
      api.leave(alone);
    });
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
