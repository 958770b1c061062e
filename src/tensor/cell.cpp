#include "ferry/cell.hpp"

#include <map>

#include "base/format.hpp"
#include "platform/forks.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/diagnostics/bad_indices.hpp"
#include "tensor/jit/deferred.hpp"
#include "tensor/jit/trace.hpp"

namespace ferry {
namespace {

/// The value as a cell keeps it: followed by no tape, and dense from the start of its buffer.
Tensor for_keeping(const Tensor& value, const core::AxisList& order) {
  const Tensor detached = stop_gradient(value);
  return evaluated(layout_of(value).offset == 0 ? in_order(detached, order)
                                                : copy_in_order(detached, order));
}

/// An empty cell has nothing that could change, so it stays out of graphs.
bool is_empty(const detail::CellData& data) { return data.operand.shape().elements() == 0; }

/// Throws unless the cell can hold the value, and gives it in the cell's dtype.
Tensor fitted(const TensorCell& cell, const Tensor& value) {
  const detail::CellData& data = *Internals::data(cell);
  // A half-precision model's States are f32, and its layers keep their activations in them.
  if (core::is_half(value.dtype()) && cell.dtype() == DType::f32)
    return fitted(cell, value.to(DType::f32));
  if (value.shape() != data.operand.shape() || value.dtype() != cell.dtype()) {
    throw ShapeError(fmt::format(
        "set: expected {} {}, found {} {}. A Param or State keeps its shape and dtype; to change "
        "them, assign a new one.",
        cell.dtype(), cell.shape(), value.dtype(), value.shape()));
  }
  if (Internals::data(value).device != data.device) {
    throw DeviceError(
        fmt::format("set: expected a tensor on {}, found one on {}. Move it with to().",
                    cell.device().name(), value.device().name()));
  }
  return value;
}

/// Does all of `set` but the store, and gives what is to be stored; nothing if a trace has taken
/// it.
Tensor begin_set(const TensorCell& cell, const Tensor& given, bool is_gated) {
  const std::shared_ptr<detail::CellData>& data = Internals::data(cell);
  Tensor value = fitted(cell, given);
  Tape::forget(*data);
  if (data->derived.has_value()) {
    require_value(data->derived, "set a rebuilt parameter");
    data->derived = {};
  }
  if (Trace* trace = Trace::current(); trace != nullptr && !is_empty(*data)) {
    trace->set(data, stop_gradient(value), is_gated);
    return {};
  }
  require_value(value, "set a Param or State to a tensor");
  if (const Tensor word = is_gated ? Tensor() : bad_index_word(*data->device); word.has_value())
    value = gated(word, stop_gradient(value), cell.value());
  return for_keeping(value, core::memory_order(data->operand.layout));
}

void set_cell(const TensorCell& cell, const Tensor& value, bool is_gated) {
  Tensor kept = begin_set(cell, value, is_gated);
  if (!kept.has_value()) return;
  detail::CellData& data = *Internals::data(cell);
  const core::Lock lock(data.mutex);
  std::swap(data.value, kept);
}

}  // namespace

detail::CellData::CellData(const Tensor& initial)
    : operand(Internals::data(initial).operand),
      device(Internals::data(initial).device),
      identity(new_identity()),
      value(initial) {}

const std::shared_ptr<detail::CellData>& Internals::data(const TensorCell& cell) {
  if (!cell.data_) throw Error("This Param or State holds nothing. Construct it from a tensor.");
  return cell.data_;
}

TensorCell::TensorCell(const Tensor& value) {
  require_value(value, "make a Param or State from a tensor");
  data_ =
      std::make_shared<detail::CellData>(for_keeping(value, core::memory_order(layout_of(value))));
}

Param Internals::derived_param(const Tensor& value) {
  if (Trace::current() == nullptr && !Tape::any_is_active()) return Param(value);
  Param param;
  param.data_ =
      std::make_shared<detail::CellData>(for_keeping(value, core::memory_order(layout_of(value))));
  param.data_->derived = value;
  param.data_->was_derived_in_trace = Trace::current() != nullptr;
  return param;
}

Tensor TensorCell::value() const {
  const std::shared_ptr<detail::CellData>& data = Internals::data(*this);
  if (const Tensor* watched = Tape::watched_value(*data)) return *watched;
  Trace* trace = Trace::reader_of(*data);
  if (data->derived.has_value() && (trace == nullptr || data->was_derived_in_trace)) {
    return data->derived;
  }
  if (trace != nullptr && !is_empty(*data)) return trace->read(data);
  const core::Lock lock(data->mutex);
  return data->value;
}

void TensorCell::set(const Tensor& value) const { set_cell(*this, value, false); }

void Internals::set_gated(const TensorCell& cell, const Tensor& value) {
  set_cell(cell, value, true);
}

void Internals::set_together(std::span<const std::pair<const TensorCell*, Tensor>> values) {
  std::map<uint64_t, std::pair<detail::CellData*, Tensor>> by_identity;
  for (const auto& [cell, value] : values) {
    const Tensor kept = begin_set(*cell, value, Trace::current() == nullptr);
    if (kept.has_value()) by_identity[data(*cell)->identity] = {data(*cell).get(), kept};
  }
  const core::ForkGuard guard;
  std::vector<std::unique_lock<std::mutex>> locks;
  locks.reserve(by_identity.size());
  for (const auto& [identity, entry] : by_identity) locks.emplace_back(entry.first->mutex);
  for (auto& [identity, entry] : by_identity) std::swap(entry.first->value, entry.second);
}

Shape TensorCell::shape() const { return Internals::data(*this)->operand.shape(); }

int64_t TensorCell::size(int axis) const { return shape()[resolve_axis(axis, shape())]; }

DType TensorCell::dtype() const { return Internals::data(*this)->operand.dtype; }

Device TensorCell::device() const { return Internals::device(*Internals::data(*this)->device); }

}  // namespace ferry
