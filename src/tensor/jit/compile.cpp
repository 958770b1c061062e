#include "ferry/compile.hpp"

#include <algorithm>

#include "base/bounded_cache.hpp"
#include "compile/plan.hpp"
#include "ferry/autocast.hpp"
#include "platform/forks.hpp"
#include "platform/mapping.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/jit/trace.hpp"
#include "tensor/jit/varying.hpp"
#include "tensor/modes.hpp"

namespace ferry {
namespace {

using detail::CellData;
using detail::Tensors;
using Body = std::function<Tensors(const Tensors&)>;

// Each plan holds an arena, so only a few are kept.
constexpr size_t signatures_kept = 8;

/// What a dense tensor looks like once it is copied to the start of a buffer.
core::Operand from_start(core::Operand operand) {
  operand.layout.offset = 0;
  return operand;
}

/// One trace of a function, and the tensors that its plan is bound to.
class Traced {
 public:
  Traced(const Body& f, const Tensors& inputs, const core::Demands& demands) {
    Trace trace;
    Tensors placeholders = inputs;
    for (Tensor& input : placeholders) {
      if (input.elements() == 0) continue;
      const detail::TensorData& data = Internals::data(input);
      slots_.push_back(data.device->pool().allocate(from_start(data.operand).buffer_bytes()));
      input = trace.add_input(*data.device, from_start(data.operand));
    }
    for (const Tensor& result : f(placeholders)) add_result(trace, result);
    for (const Trace::CellUse& use : trace.cells()) {
      if (!use.is_set) continue;
      trace.graph().add_output(
          {trace.node_of(use.value), use.cell->operand.layout, use.source_node});
    }
    add_sources(trace);
    modes_ = trace.modes();
    device_ = trace.device();
    if (device_ != nullptr) plan_ = std::make_unique<core::Plan>(*device_, trace.graph(), demands);
  }

  /// Would tracing the function again give the same graph, over the same cells?
  bool is_current() const {
    const auto cell_is_current = [](const BoundCell& bound) {
      const std::shared_ptr<CellData> cell = bound.cell.lock();
      return cell && cell->generation == bound.generation;
    };
    const auto mode_is_current = [](const Trace::ModeUse& use) {
      return use.data->mode == use.mode;
    };
    return std::all_of(cells_.begin(), cells_.end(), cell_is_current) &&
           std::all_of(modes_.begin(), modes_.end(), mode_is_current);
  }

  Tensors run(const Tensors& inputs) {
    // Cells that only the function itself held have to last for the call that traced it.
    const std::vector<Trace::CellUse> first_call = std::move(traced_cells_);
    size_t slot = 0;
    for (const Tensor& input : inputs) {
      if (input.elements() == 0) continue;
      device_->copy({slots_[slot++].get()}, Internals::data(input).first_element(),
                    input.elements() * size_of(input.dtype()));
    }
    if (plan_) run_plan();
    Tensors results;
    for (const Result& result : results_) {
      results.push_back(result.fixed.has_value() ? result.fixed : copy_out(result));
    }
    return results;
  }

 private:
  struct BoundCell {
    std::weak_ptr<CellData> cell;
    uint64_t generation;
    size_t source;
    bool is_set;
  };
  struct Result {
    Tensor fixed;  ///< Set if it depends on no input or cell.
    core::Operand operand = {};
    size_t output = 0;
  };

  void add_result(Trace& trace, const Tensor& result) {
    if (!Internals::data(result).is_traced()) {
      results_.push_back({result});
      return;
    }
    const core::Layout layout =
        core::dense_layout(result.shape(), core::memory_order(layout_of(result)));
    results_.push_back({{}, {result.dtype(), layout}, trace.graph().outputs().size()});
    trace.graph().add_output({trace.node_of(result), layout});
  }

  void add_sources(const Trace& trace) {
    traced_cells_ = trace.cells();
    auto use = traced_cells_.begin();
    auto slot = slots_.begin();
    for (const Trace::Source& source : trace.sources()) {
      core::Buffer buffer;
      if (source.cell) {
        cells_.push_back({source.cell, source.cell->generation, sources_.size(), (use++)->is_set});
      } else if (source.constant.has_value()) {
        constants_.push_back(source.constant);
        buffer = Internals::data(source.constant).buffer();
      } else {
        buffer = {(slot++)->get()};
      }
      sources_.push_back(buffer);
    }
    // Every plan locks cells in one order, so two that share some cannot deadlock.
    std::sort(cells_.begin(), cells_.end(),
              [](const BoundCell& a, const BoundCell& b) { return a.cell.owner_before(b.cell); });
  }

  void run_plan() {
    std::vector<std::shared_ptr<CellData>> alive;
    std::vector<std::unique_lock<std::mutex>> locks;
    Tensors being_read;
    uint64_t invariant_changes = 0;
    for (const BoundCell& bound : cells_) {
      CellData& cell = *alive.emplace_back(bound.cell);
      std::unique_lock lock(cell.mutex);
      if (bound.is_set && !Internals::is_sole_owner(cell.value)) {
        cell.value = copy_in_order(cell.value, core::memory_order(cell.operand.layout));
      }
      sources_[bound.source] = Internals::data(cell.value).buffer();
      if (bound.is_set) {
        ++cell.changes;
        locks.push_back(std::move(lock));
      } else {
        invariant_changes += cell.changes;
        being_read.push_back(cell.value);
      }
    }
    ++varying_operations;
    // Before too, so that no cell is overwritten with what a changed file gives.
    check_mapped_sources();
    plan_->run(sources_, invariant_changes);
    check_mapped_sources();
  }

  void check_mapped_sources() const {
    if (!device_->is_host()) return;
    for (const core::Buffer& source : sources_) {
      core::guard_mapping_at(source.handle);
      core::check_mapping_at(source.handle);
    }
  }

  Tensor copy_out(const Result& result) const {
    const int64_t bytes = result.operand.buffer_bytes();
    core::Memory memory = device_->pool().allocate(bytes);
    device_->copy({memory.get()}, plan_->output(result.output), bytes);
    return Internals::make_tensor({result.operand, device_, std::move(memory)});
  }

  core::Backend* device_ = nullptr;
  std::unique_ptr<core::Plan> plan_;
  std::vector<core::Buffer> sources_;
  std::vector<core::Memory> slots_;
  Tensors constants_;
  std::vector<BoundCell> cells_;
  std::vector<Trace::CellUse> traced_cells_;
  std::vector<Trace::ModeUse> modes_;
  std::vector<Result> results_;
};

}  // namespace

struct detail::Plans::Cache {
  std::mutex mutex;
  core::BoundedCache<std::shared_ptr<Traced>> by_signature{signatures_kept};
};

detail::Plans::Plans() : cache_(std::make_shared<Cache>()) {}

Tensors detail::Plans::call(const Tensors& inputs, const Body& f) const {
  // Inside a gradient or another trace, the operations have to be seen one by one.
  if (Tape::any_is_active() || Trace::current() != nullptr) return f(inputs);

  core::Demands demands = current_demands();
  demands.recurs = true;
  core::Key signature;
  signature.add(demands, Autocast::current(), ForcedTestMode::is_in_force());
  Tensors dense_inputs;
  for (const Tensor& input : inputs) {
    require_value(input, "pass a tensor to a compiled function");
    const TensorData& data = Internals::data(dense_inputs.emplace_back(densely(input)));
    signature.add(static_cast<void*>(data.device), from_start(data.operand));
  }

  const core::Lock lock(cache_->mutex);
  std::shared_ptr<Traced> traced = cache_->by_signature.find(signature.bytes());
  if (!traced || !traced->is_current()) {
    // The stale plan gives its arena back before the new one takes its own.
    traced = nullptr;
    cache_->by_signature.insert(signature.bytes(), nullptr);
    try {
      traced = std::make_shared<Traced>(f, dense_inputs, demands);
    } catch (const OutOfMemoryError&) {
      // The plans for other signatures may hold the memory that this one needs.
      cache_->by_signature.clear();
      traced = std::make_shared<Traced>(f, dense_inputs, demands);
    }
    cache_->by_signature.insert(signature.bytes(), traced);
  }
  return traced->run(dense_inputs);
}

}  // namespace ferry
