#include "distributed/job.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "distributed/cores.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/views.hpp"
#include "platform/environment.hpp"
#include "tensor/apply.hpp"
#include "tensor/jit/trace.hpp"
#include "tensor/placement.hpp"

namespace ferry {
namespace {

using core::Backend;
using core::Exchange;
using Transfers = std::vector<std::shared_ptr<core::Transfer>>;

std::vector<Tensor> exchange_now(Backend& device, const Transfers& transfers,
                                 const std::vector<Tensor>& vectors) {
  // First, so that a full memory cannot cut in between a start and its finish.
  std::vector<Tensor> results;
  for (const Tensor& vector : vectors) {
    const core::Operand result = {vector.dtype(), core::row_major_layout(vector.shape())};
    results.push_back(
        Internals::make_tensor({result, &device, device.pool().allocate(result.buffer_bytes())}));
  }
  for (size_t i = 0; i < vectors.size(); ++i) {
    transfers[i]->start(Internals::data(vectors[i]).first_element());
  }
  for (size_t i = 0; i < vectors.size(); ++i) {
    transfers[i]->finish(Internals::data(results[i]).buffer());
  }
  return results;
}

/// A function is traced at every call, and only the transfers of the trace that became a plan are
/// used.
class LazyTransfer final : public core::Transfer {
 public:
  LazyTransfer(const Route& route, Exchange exchange, bool logs)
      : route_(route), exchange_(std::move(exchange)), logs_(logs) {}

  void prepare() override {
    std::call_once(is_prepared_, [&] {
      real_ = route_.channel(exchange_);
      if (!logs_) return;
      core::log_line("ranks", fmt::format("the plan exchanges {} by {}",
                                          core::format_bytes(exchange_.bytes()), route_.name));
    });
  }
  void start(core::Buffer from) override { real_->start(from); }
  void finish(core::Buffer to) override { real_->finish(to); }

  uint64_t purpose() const {
    core::Key key;
    key.add(static_cast<const void*>(&route_), exchange_.kind, exchange_.dtype, exchange_.count,
            exchange_.root);
    return std::hash<std::string>()(key.bytes() + exchange_.intent);
  }

 private:
  const Route& route_;
  Exchange exchange_;
  bool logs_;
  std::once_flag is_prepared_;
  std::shared_ptr<Transfer> real_;
};

Tensor trace_half(const std::shared_ptr<core::Transfer>& transfer, bool finishes,
                  const Tensor& vector, const Tensor& turn) {
  const Tensor inputs[] = {vector, turn};
  const uint64_t purpose = static_cast<const LazyTransfer&>(*transfer).purpose();
  return Trace::add(core::Collective{transfer, finishes, purpose}, inputs);
}

std::vector<Tensor> trace(const Transfers& transfers, const std::vector<Tensor>& vectors,
                          const State& turn_cell) {
  Tensor turn = turn_cell;
  std::vector<Tensor> results;
  for (size_t i = 0; i < vectors.size(); ++i) {
    turn = trace_half(transfers[i], false, vectors[i], turn);
    results.push_back(trace_half(transfers[i], true, vectors[i], turn));
  }
  for (const Tensor& result : results) turn = turn + select(result, 0, 0).to(turn.dtype());
  Internals::set_gated(turn_cell, turn);
  return results;
}

/// "cuda", since ranks number their GPUs differently.
std::string kind_of(const Backend& device) {
  return device.name().substr(0, device.name().find(':'));
}

/// A description ends with the threads or the memory, which change no result.
std::string model_of(const Backend& device) {
  const std::string description = device.description();
  return description.substr(0, description.rfind(','));
}

}  // namespace

std::string fingerprint(const core::Key& key) {
  return fmt::format("#{:08x}", static_cast<uint32_t>(std::hash<std::string>()(key.bytes())));
}

Job::Job(core::Communicator& ranks) : ranks_(ranks), cores_(take_share_of_cores(ranks)) {
  take_gpu_by_local_rank(ranks.local_rank());
}

void Job::require_running() const {
  if (core::this_process() != process_) {
    throw Error("A forked child is no rank of the job. Make the exchanges in its parent.");
  }
  if (!has_ended_) return;
  throw Error("The Ranks that this belongs to is gone. Keep it for the whole of main.");
}

Job::Link& Job::link_of(Backend& device) {
  require_running();
  if (const auto known = links_.find(&device); known != links_.end()) return known->second;
  // Two streams would reach their exchanges in an order that differs between ranks.
  const auto is_cuda = [](const Backend* any) { return any->kind() == core::DeviceKind::cuda; };
  for (const auto& [other, link] : links_) {
    if (!is_cuda(other) || !is_cuda(&device)) continue;
    throw DeviceError(fmt::format("A rank uses one GPU, and this one has used {} and now {}.",
                                  other->name(), device.name()));
  }
  const State turn(zeros({}).to(Internals::device(device)));
  const bool is_uniform = all_agree_on(model_of(device), "first uses its " + kind_of(device));
  return links_[&device] = {find_route(ranks_, device), turn, is_uniform};
}

std::vector<Tensor> Job::exchange(std::vector<Tensor> vectors, Exchange::Kind kind,
                                  const std::string& intent, int root) {
  if (vectors.empty()) return {};
  Backend& device = *Internals::data(vectors[0]).device;
  const Link& link = link_of(device);
  const bool is_traced = Trace::current() != nullptr;
  Transfers transfers;
  for (Tensor& vector : vectors) {
    if (!is_traced) require_value(vector, "exchange a tensor");
    vector = in_order(vector, {0});
    const Exchange exchange = {kind, vector.dtype(), vector.elements(), root,
                               intent + " on " + kind_of(device)};
    transfers.push_back(
        is_traced ? std::make_shared<LazyTransfer>(link.route, exchange, ranks_.rank() == 0)
                  : link.route.channel(exchange));
  }
  return is_traced ? trace(transfers, vectors, link.turn)
                   : exchange_now(device, transfers, vectors);
}

bool Job::all_agree_on(const std::string& text, const std::string& intent) {
  require_running();
  const auto hash = static_cast<int64_t>(std::hash<std::string>()(text));
  // The greatest complement is that of the least hash.
  int64_t greatest[] = {hash, ~hash};
  ranks_.exchange({Exchange::Kind::max, DType::i64, 2, 0, intent}, greatest);
  return greatest[0] == ~greatest[1];
}

void Job::leave() {
  if (core::this_process() != process_) return;
  // The others may still need what this rank has only queued.
  for (const auto& [device, link] : links_) device->synchronize();
  has_ended_ = true;
  ranks_.leave();
}

void Job::abandon() {
  if (core::this_process() != process_) return;
  has_ended_ = true;
  ranks_.abandon();
}

}  // namespace ferry
