#include "distributed/routes.hpp"

#include <fmt/format.h>

#include <set>
#include <utility>

#include "base/environment.hpp"
#include "cpu/cpu.hpp"
#include "runtime/side_stream.hpp"

namespace ferry {
namespace {

using core::Backend;
using core::Buffer;
using core::Communicator;
using core::Exchange;

constexpr const char* through_host = "MPI through host memory";

/// For a device whose plans run on the program's thread, which can therefore call MPI itself.
class HostTransfer final : public core::Transfer {
 public:
  HostTransfer(Communicator& ranks, Backend& device, const Exchange& exchange)
      : ranks_(ranks),
        device_(device),
        exchange_(exchange),
        result_(core::cpu::backend().pool().allocate(exchange.bytes())) {}

  void start(Buffer from) override {
    if (!device_.is_host()) device_.download(result_.get(), from, exchange_.bytes());
    wait_ = ranks_.start(exchange_, device_.is_host() ? from.address() : result_.get(),
                         result_.get(), Communicator::Queue::program);
  }

  void finish(Buffer to) override {
    wait_();
    device_.upload(to, result_.get(), exchange_.bytes());
  }

 private:
  Communicator& ranks_;
  Backend& device_;
  Exchange exchange_;
  core::Memory result_;  ///< On the host.
  Communicator::Wait wait_;
};

bool each_has_its_own_gpu(Communicator& ranks, core::CudaBackend& device) {
  std::vector<std::array<int64_t, 2>> uuids(ranks.size());
  uuids[ranks.rank()] = device.side_stream().gpu_uuid();
  ranks.exchange({Exchange::Kind::sum, DType::i64, 2 * std::ssize(uuids)}, uuids.data());
  return std::set(uuids.begin(), uuids.end()).size() == uuids.size();
}

/// If not, rank 0 says so.
bool all_have_nccl(Communicator& ranks) {
  const core::ExtensionStatus nccl = core::extension_status("nccl");
  int32_t first_without = nccl.functional ? ranks.size() : ranks.rank();
  ranks.exchange({Exchange::Kind::min, DType::i32, 1}, &first_without);
  if (first_without == ranks.size()) return true;
  if (ranks.rank() == 0 && !core::environment_lists("FERRY_DISABLE", "nccl")) {
    const std::string why = nccl.functional ? "`ferry doctor` on its machine says why."
                                            : fmt::format("{}. {}", nccl.reason, nccl.fix);
    core::warn_once(
        fmt::format("going on without nccl, which rank {} cannot use: {}", first_without, why));
  }
  return false;
}

Route cuda_route(Communicator& ranks, core::CudaBackend& device) {
  if (!each_has_its_own_gpu(ranks, device) || !all_have_nccl(ranks)) {
    const auto on_host = [&ranks](const Exchange& exchange, void* values) {
      ranks.exchange(exchange, values, Communicator::Queue::device);
    };
    return {through_host, device.side_stream().through_host(on_host)};
  }
  try {
    auto& nccl = static_cast<core::NcclLibrary&>(core::extension_named("nccl"));
    return {"NCCL", nccl.connect(ranks, device)};
  } catch (const DeviceError& error) {
    throw DeviceError(fmt::format(
        "NCCL cannot connect the ranks: {}. Check NCCL_SOCKET_IFNAME, or set FERRY_DISABLE=nccl to "
        "go through MPI instead.",
        error.what()));
  }
}

}  // namespace

Route find_route(Communicator& ranks, Backend& device) {
  if (device.kind() == core::DeviceKind::cuda) {
    return cuda_route(ranks, static_cast<core::CudaBackend&>(device));
  }
  return {device.is_host() ? "MPI" : through_host, [&ranks, &device](const Exchange& exchange) {
            return std::make_shared<HostTransfer>(ranks, device, exchange);
          }};
}

}  // namespace ferry
