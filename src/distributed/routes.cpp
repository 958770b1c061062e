#include "distributed/routes.hpp"

#include <fmt/format.h>

#include <set>
#include <utility>

#include "backends/cpu/cpu.hpp"
#include "device/cuda/side_stream.hpp"
#include "platform/environment.hpp"

namespace ferry {
namespace {

using core::Backend;
using core::Buffer;
using core::Communicator;
using core::Exchange;

constexpr const char* connects = "connects its CUDA device";

/// The program's thread does the copies. A GPU's stream cannot do the exchange itself: its host
/// functions may not call CUDA, and a CUDA-aware MPI does so even for host memory.
class HostTransfer final : public core::Transfer {
 public:
  HostTransfer(Communicator& ranks, Backend& device, const Exchange& exchange)
      : ranks_(ranks),
        device_(device),
        exchange_(exchange),
        result_(core::cpu::backend().pool().allocate(exchange.bytes())) {}

  /// After an exception between the halves, MPI would go on writing to memory that is reused.
  ~HostTransfer() override {
    try {
      if (wait_) wait_();
    } catch (const Error&) {
      // The job has stopped, and MPI with it.
    }
  }

  void start(Buffer from) override {
    if (!device_.is_host()) device_.download(result_.get(), from, exchange_.bytes());
    wait_ = ranks_.start(exchange_, device_.is_host() ? from.address() : result_.get(),
                         result_.get(), Communicator::Among::all);
  }

  void finish(Buffer to) override {
    std::exchange(wait_, nullptr)();
    device_.upload(to, result_.get(), exchange_.bytes());
  }

 private:
  Communicator& ranks_;
  Backend& device_;
  Exchange exchange_;
  core::Memory result_;  ///< On the host.
  Communicator::Wait wait_;
};

/// The ranks meet first, so that one that never comes, or comes for another exchange, is waited for
/// in MPI, where that is noticed, and not in a kernel.
class NcclTransfer final : public core::Transfer {
 public:
  NcclTransfer(Communicator& ranks, const core::Channel& nccl, const Exchange& exchange)
      : ranks_(ranks), exchange_(exchange), on_gpu_(nccl(exchange)) {}

  void start(Buffer from) override {
    ranks_.meet(exchange_);
    on_gpu_->start(from);
  }

  void finish(Buffer to) override { on_gpu_->finish(to); }

 private:
  Communicator& ranks_;
  Exchange exchange_;
  std::shared_ptr<Transfer> on_gpu_;
};

bool each_has_its_own_gpu(Communicator& ranks, core::CudaBackend& device) {
  std::vector<std::array<int64_t, 2>> uuids(ranks.size());
  uuids[ranks.rank()] = device.side_stream().gpu_uuid();
  ranks.exchange({Exchange::Kind::sum, DType::i64, 2 * std::ssize(uuids), 0, connects},
                 uuids.data());
  return std::set(uuids.begin(), uuids.end()).size() == uuids.size();
}

/// If not, rank 0 says so.
bool all_have_nccl(Communicator& ranks) {
  const core::ExtensionStatus nccl = core::extension_status("nccl");
  int32_t first_without = nccl.functional ? ranks.size() : ranks.rank();
  ranks.exchange({Exchange::Kind::min, DType::i32, 1, 0, connects}, &first_without);
  if (first_without == ranks.size()) return true;
  if (ranks.rank() == 0 && !core::environment_lists("FERRY_DISABLE", "nccl")) {
    const std::string why = nccl.functional ? "`ferry doctor` on its machine says why."
                                            : fmt::format("{}. {}", nccl.reason, nccl.fix);
    core::warn_once(
        fmt::format("going on without nccl, which rank {} cannot use: {}", first_without, why));
  }
  return false;
}

}  // namespace

Route find_route(Communicator& ranks, Backend& device) {
  if (device.kind() == core::DeviceKind::cuda) {
    auto& gpu = static_cast<core::CudaBackend&>(device);
    if (each_has_its_own_gpu(ranks, gpu) && all_have_nccl(ranks)) {
      auto& library = static_cast<core::NcclLibrary&>(core::extension_named("nccl"));
      return {"NCCL", [&ranks, nccl = library.connect(ranks, gpu)](const Exchange& exchange) {
                return std::make_shared<NcclTransfer>(ranks, nccl, exchange);
              }};
    }
  }
  return {device.is_host() ? "MPI" : "MPI through host memory",
          [&ranks, &device](const Exchange& exchange) {
            return std::make_shared<HostTransfer>(ranks, device, exchange);
          }};
}

}  // namespace ferry
