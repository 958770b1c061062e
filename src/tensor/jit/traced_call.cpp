#include "tensor/jit/traced_call.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "platform/forks.hpp"
#include "platform/mapping.hpp"
#include "tensor/apply.hpp"
#include "tensor/jit/varying.hpp"

namespace ferry {
namespace {

using core::SourceKind;
using core::SourceValue;
using detail::CellData;
using detail::TensorData;

/// Holds the cells that a call sets for as long as it runs, and the values of those that it reads.
class CellAccess {
 public:
  CellAccess(std::span<const Trace::Source> sources, std::vector<SourceValue>& values) {
    std::vector<std::pair<uint64_t, size_t>> order;
    order.reserve(sources.size());
    for (size_t place = 0; place < sources.size(); ++place) {
      if (sources[place].cell) order.emplace_back(sources[place].cell->identity, place);
    }
    std::ranges::sort(order);
    locks_.reserve(order.size());
    read_.reserve(order.size());
    // All are held at once, so that a `load` comes wholly before this call or wholly after it.
    for (const auto& [identity, place] : order) locks_.emplace_back(sources[place].cell->mutex);
    for (size_t i = 0; i < order.size(); ++i) {
      const Trace::Source& source = sources[order[i].second];
      CellData& cell = *source.cell;
      if (!source.is_set) {
        read_.push_back(cell.value);
      } else if (Internals::is_sole_owner(cell.value)) {
        Internals::change_version(cell.value);
      } else {
        cell.value = copy_in_order(cell.value, core::memory_order(cell.operand.layout));
      }
      const TensorData& data = Internals::data(cell.value);
      values[order[i].second] = {data.buffer(), cell.identity, data.version, source.cell};
      if (!source.is_set) locks_[i].unlock();
    }
  }

 private:
  core::ForkGuard guard_;
  std::vector<std::unique_lock<std::mutex>> locks_;
  std::vector<Tensor> read_;
};

void check_mapped_sources(const core::Backend& device, std::span<const SourceValue> sources) {
  if (!device.is_host()) return;
  for (const SourceValue& source : sources) {
    core::guard_mapping_at(source.buffer.handle);
    core::check_mapping_at(source.buffer.handle);
  }
}

}  // namespace

std::vector<Tensor> run_traced(core::PlanCache& plans, const core::PlanCache::Call& call,
                               std::span<const Trace::Source> sources,
                               std::span<const std::string> layers) {
  core::Backend& device = call.variant->device;
  const core::Graph& graph = call.variant->graph;
  std::vector<SourceValue> values(sources.size());
  for (size_t place = 0; place < sources.size(); ++place) {
    const Trace::Source& source = sources[place];
    if (source.kind == SourceKind::number) values[place].bits = source.position;
    if (!source.tensor.has_value()) continue;
    const TensorData& data = Internals::data(source.tensor);
    if (data.operand.is_iota) continue;
    const uint64_t identity = core::mix_bits(data.version) + source.offset;
    values[place] = {data.buffer() + source.offset, identity, identity, data.memory};
  }
  // Before any cell is locked, so that no other thread waits while a plan is made.
  const std::shared_ptr<core::Plan> plan = plans.plan_for(call, values);

  std::vector<Tensor> results;
  std::vector<core::Buffer> result_buffers;
  for (const core::GraphOutput& output : graph.outputs()) {
    if (output.overwrites) continue;
    const core::Operand operand = {graph.nodes()[output.node].result.dtype, output.layout};
    results.push_back(
        Internals::make_tensor({operand, &device, device.pool().allocate(operand.buffer_bytes())}));
    result_buffers.push_back(Internals::data(results.back()).buffer());
  }

  const CellAccess cells(sources, values);
  ++varying_operations;
  // Before too, so that no cell is overwritten with what a changed file gives.
  check_mapped_sources(device, values);
  plan->run(values, result_buffers, layers);
  check_mapped_sources(device, values);
  return results;
}

}  // namespace ferry
