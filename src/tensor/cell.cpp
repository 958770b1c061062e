#include "ferry/cell.hpp"

#include "base/format.hpp"
#include "platform/forks.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/jit/trace.hpp"

namespace ferry {
namespace {

/// The value as a cell keeps it: followed by no tape, and dense from the start of its buffer.
Tensor for_keeping(const Tensor& value, const core::AxisList& order) {
  const Tensor detached = stop_gradient(value);
  return layout_of(value).offset == 0 ? in_order(detached, order) : copy_in_order(detached, order);
}

void release_handle(detail::CellData* data, const TensorCell* handle) {
  if (data == nullptr || core::was_forked_midway()) return;
  const core::Lock lock(data->mutex);
  // One that goes during a trace was the traced function's own copy.
  if (data->traced_handles.erase(handle) > 0 && Trace::current() == nullptr) ++data->generation;
}

/// An empty cell has nothing that could change, so it stays out of graphs.
Trace* trace_for(const detail::CellData& data) {
  return data.operand.shape().elements() > 0 ? Trace::current() : nullptr;
}

}  // namespace

detail::CellData::CellData(const Tensor& initial)
    : operand(Internals::data(initial).operand),
      device(Internals::data(initial).device),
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

TensorCell& TensorCell::operator=(const TensorCell& other) {
  if (this != &other) {
    release_handle(data_.get(), this);
    data_ = other.data_;
  }
  return *this;
}

TensorCell::~TensorCell() { release_handle(data_.get(), this); }

Tensor TensorCell::value() const {
  detail::CellData& data = *Internals::data(*this);
  if (const Tensor* watched = Tape::watched_value(data)) return *watched;
  Trace* trace = trace_for(data);
  if (data.derived.has_value() && (trace == nullptr || data.was_derived_in_trace)) {
    return data.derived;
  }
  if (trace != nullptr) return trace->read(*this);
  const core::Lock lock(data.mutex);
  return data.value;
}

void TensorCell::set(const Tensor& value) const {
  detail::CellData& data = *Internals::data(*this);
  // A half-precision model's States are f32, and its layers keep their activations in them.
  if (core::is_half(value.dtype()) && dtype() == DType::f32) return set(value.to(DType::f32));
  if (value.shape() != shape() || value.dtype() != dtype()) {
    throw ShapeError(fmt::format(
        "set: expected {} {}, found {} {}. A Param or State keeps its shape and dtype; to change "
        "them, assign a new one.",
        dtype(), shape(), value.dtype(), value.shape()));
  }
  if (value.device() != device()) {
    throw DeviceError(
        fmt::format("set: expected a tensor on {}, found one on {}. Move it with to().",
                    device().name(), value.device().name()));
  }
  Tape::forget(data);
  if (data.derived.has_value()) {
    require_value(data.derived, "set a rebuilt parameter");
    data.derived = {};
  }
  if (Trace* trace = trace_for(data)) return trace->set(*this, stop_gradient(value));
  require_value(value, "set a Param or State to a tensor");
  Tensor kept = for_keeping(value, core::memory_order(data.operand.layout));
  const core::Lock lock(data.mutex);
  data.value = std::move(kept);
  ++data.changes;
}

Shape TensorCell::shape() const { return Internals::data(*this)->operand.shape(); }

int64_t TensorCell::size(int axis) const { return shape()[resolve_axis(axis, shape())]; }

DType TensorCell::dtype() const { return Internals::data(*this)->operand.dtype; }

Device TensorCell::device() const { return Internals::device(*Internals::data(*this)->device); }

}  // namespace ferry
