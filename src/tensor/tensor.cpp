#include "ferry/tensor.hpp"

#include <cstring>

#include "backends/cpu/cpu.hpp"
#include "backends/cpu/host_memory.hpp"
#include "base/format.hpp"
#include "tensor/apply.hpp"
#include "tensor/host.hpp"
#include "tensor/interning.hpp"
#include "tensor/jit/trace.hpp"

namespace ferry {

uint64_t new_identity() {
  // In blocks, so that threads seldom touch what they share.
  constexpr uint64_t block = 1024;
  static std::atomic<uint64_t> blocks_taken = 0;
  thread_local uint64_t next = 0;
  if (next % block == 0) next = ++blocks_taken * block;
  return next++;
}

void Internals::refuse_nothing() {
  throw Error("This Tensor holds nothing. Assign a value to it first.");
}

Tensor Internals::make_tensor(detail::TensorData data) {
  if (Trace* trace = data.is_traced() ? Trace::numbered(data.trace) : nullptr)
    return trace->placeholder(data.node, data.operand);
  data.identity = new_identity();
  if (data.version == 0) data.version = data.identity;
  return tensor_of(std::make_shared<detail::TensorData>(std::move(data)));
}

void Internals::change_version(const Tensor& tensor) {
  const_cast<detail::TensorData&>(data(tensor)).version = new_identity();
}

Tensor Internals::tensor_of(std::shared_ptr<const detail::TensorData> data) {
  Tensor tensor;
  tensor.data_ = std::move(data);
  return tensor;
}

bool Internals::is_sole_owner(const Tensor& tensor) {
  // Taking a reference, unlike use_count() alone, synchronises with the threads that dropped
  // theirs.
  const auto held = tensor.data_;
  const core::Memory memory = held->memory;
  return held.use_count() == 2 && memory.use_count() == 2 &&
         std::get_deleter<BorrowedMemory>(memory) == nullptr;
}

void require_value(const Tensor& tensor, const char* action) {
  if (!Internals::data(tensor).is_traced()) return;
  throw Error(fmt::format(
      "Cannot {} that comes from inside compile(): it has no value while the function is traced. "
      "Return it from the compiled function, and do this outside.",
      action));
}

int resolve_axis(int64_t axis, const Shape& shape, int extra_axes) {
  const int rank = shape.rank() + extra_axes;
  if (axis < -rank || axis >= rank) {
    throw ShapeError(fmt::format("A tensor of shape {} has no axis {}.", shape, axis));
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Tensor::Tensor(const void* values, size_t count, DType dtype, const Shape& shape) {
  if (count != shape.elements()) {
    throw ShapeError(
        fmt::format("Tensor: shape {} needs {} values, found {}.", shape, shape.elements(), count));
  }
  *this = host_tensor(dtype, shape, [&](std::span<std::byte> bytes) {
    if (!bytes.empty()) std::memcpy(bytes.data(), values, bytes.size());
  });
}

const Shape& Tensor::shape() const { return Internals::data(*this).operand.shape(); }

int64_t Tensor::size(int axis) const { return shape()[resolve_axis(axis, shape())]; }

DType Tensor::dtype() const { return Internals::data(*this).operand.dtype; }

Device Tensor::device() const { return Internals::device(*Internals::data(*this).device); }

void Tensor::require_room(DType dtype) const {
  const core::Operand copy{dtype, core::row_major_layout(shape())};
  ::operator delete(core::cpu::allocate_on_host(copy.buffer_bytes()));
}

void Tensor::read(void* values, int64_t count, DType dtype) const {
  require_value(*this, "read a tensor");
  if (count != elements()) {
    throw ShapeError(fmt::format(
        "item: expected one element, found shape {}. Use to_vector(), or reduce it first.",
        shape()));
  }
  if (count == 0) return;
  const HostBytes host(stop_gradient(*this).to(Device()).to(dtype));
  std::memcpy(values, host.bytes().data(), host.bytes().size());
}

Tensor Tensor::to(DType dtype) const {
  if (dtype == this->dtype()) return *this;
  const DType from = this->dtype();
  const auto build = [&](core::ExprBuilder& b) { return b.cast(b.input(0, from), dtype); };
  return ferry::apply(interned_map(build, from, dtype), *this);
}

Tensor zeros(const Shape& shape) { return full(shape, 0); }
Tensor zeros(const Shape& shape, DType dtype) { return full(shape, 0, dtype); }
Tensor ones(const Shape& shape) { return full(shape, 1); }
Tensor ones(const Shape& shape, DType dtype) { return full(shape, 1, dtype); }
Tensor full(const Shape& shape, double value) { return full(shape, value, DType::f32); }

Tensor full(const Shape& shape, double value, DType dtype) {
  return constant(core::cpu::backend(), shape, value, dtype);
}

Tensor arange(int64_t count) { return iota(core::cpu::backend(), core::row_major_layout({count})); }

Tensor zeros_like(const Tensor& like) { return full_like(like, 0); }
Tensor ones_like(const Tensor& like) { return full_like(like, 1); }

Tensor full_like(const Tensor& like, double value) {
  const detail::TensorData& data = Internals::data(like);
  const Tensor same = constant(*data.device, like.shape(), value, like.dtype());
  // A cell keeps the order that it starts with, and an optimiser's should be its parameter's.
  const core::AxisList order = core::memory_order(data.operand.layout);
  return order == core::row_major_order(like.rank()) ? same : copy_in_order(same, order);
}

}  // namespace ferry
