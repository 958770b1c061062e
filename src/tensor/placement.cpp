#include "tensor/placement.hpp"

#include "platform/mapping.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/diagnostics/bad_indices.hpp"
#include "tensor/jit/deferred.hpp"
#include "tensor/jit/trace.hpp"

namespace ferry {
namespace {

Tensor transferred(const Tensor& x, core::Backend& to) {
  const core::Operand& operand = Internals::data(x).operand;
  if (operand.is_iota || x.elements() == 0) return Internals::make_tensor({operand, &to});

  // Such as zeros, or a mask made of positions, which a compiled function would upload at every
  // call.
  const std::shared_ptr<Deferred>& deferred = Internals::data(x).deferred;
  Trace* trace = Trace::current();
  if (trace != nullptr && trace->can_absorb(x) && deferred->is_portable()) {
    if (std::optional<std::vector<Tensor>> inputs = deferred->inputs()) {
      std::vector<core::Operand> operands;
      for (Tensor& input : *inputs)
        operands.push_back(Internals::data(input = transferred(input, to)).operand);
      if (!core::is_view(deferred->primitive()) || trace->can_absorb(inputs->front()))
        return trace->defer(to, deferred->primitive(), *inputs,
                            core::result_of(deferred->primitive(), operands));
    }
  }

  const Tensor dense = evaluated(densely(stop_gradient(x)));
  const detail::TensorData& from = Internals::data(dense);
  if (!from.device->is_host() && !to.is_host()) return transferred(dense.to(Device()), to);

  const core::Operand moved{x.dtype(), {x.shape(), from.operand.layout.strides}};
  core::Memory memory = to.pool().allocate(moved.buffer_bytes());
  if (from.device->is_host()) {
    core::guard_mapping_at(from.memory.get());
    to.upload({memory.get()}, from.first_element().address(), moved.buffer_bytes());
    core::check_mapping_at(from.memory.get());
  } else {
    from.device->download(memory.get(), from.first_element(), moved.buffer_bytes());
    throw_bad_index(*from.device);
  }
  return Internals::make_tensor({moved, &to, std::move(memory)});
}

}  // namespace

Tensor Tensor::to(const Device& device) const {
  if (device == this->device()) return *this;
  require_value(*this, "move a tensor");
  Tensor moved = transferred(*this, Internals::backend(device));
  Tape::record({this, 1}, moved, [&](size_t) {
    return [back = this->device()](const Tensor& gradient) { return gradient.to(back); };
  });
  return moved;
}

Tensor Tensor::to(const Device& device, DType dtype) const {
  // The narrower form travels, which also spares a device without f64.
  return size_of(dtype) < size_of(this->dtype()) ? to(dtype).to(device) : to(device).to(dtype);
}

Tensor to_gpu(const Tensor& x, const Device& device) {
  return x.to(device, x.dtype() == DType::f64 ? DType::f32 : x.dtype());
}

Tensor gpu(const Tensor& x) { return to_gpu(x, gpu_device()); }
Tensor cuda(const Tensor& x) { return to_gpu(x, cuda_device()); }
Tensor cpu(const Tensor& x) { return x.to(Device()); }

Tensor channels_last(const Tensor& x) { return in_order(x, core::channels_last_order(x.rank())); }

}  // namespace ferry
