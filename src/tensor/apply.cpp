#include "tensor/apply.hpp"

#include "base/format.hpp"
#include "compile/dispatch.hpp"
#include "tensor/autodiff/pullback.hpp"
#include "tensor/autodiff/recomputation.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/diagnostics/nan_search.hpp"
#include "tensor/interning.hpp"
#include "tensor/jit/trace.hpp"
#include "tensor/jit/varying.hpp"

namespace ferry {
namespace {

using core::Operand;
using detail::TensorData;

std::vector<Operand> operands_of(std::span<const Tensor> inputs) {
  std::vector<Operand> operands;
  operands.reserve(inputs.size());
  for (const Tensor& input : inputs) operands.push_back(Internals::data(input).operand);
  return operands;
}

Tensor run(core::Backend& device, const core::Primitive& primitive, std::span<const Tensor> inputs,
           std::span<const Operand> operands, const Operand& result) {
  if (core::is_view(primitive)) {
    const TensorData& base = Internals::data(inputs[0]).evaluated();
    return Internals::make_tensor({result, &device, base.memory, base.version});
  }
  core::Memory memory = device.pool().allocate(result.buffer_bytes());
  std::vector<core::Buffer> buffers;
  buffers.reserve(inputs.size() + 1);
  for (const Tensor& input : inputs) buffers.push_back(Internals::data(input).buffer());
  buffers.push_back({memory.get()});
  core::run_primitive(device, primitive, operands, result, buffers, current_demands());
  return Internals::make_tensor({result, &device, std::move(memory)});
}

Tensor compute(core::Backend& device, const core::Primitive& primitive,
               std::span<const Tensor> inputs) {
  bool traced = false, has_empty_input = false;
  for (const Tensor& input : inputs) {
    const TensorData& data = Internals::data(input);
    if (data.device != &device) {
      throw DeviceError(fmt::format(
          "Found tensors on {} and on {} in one operation. Move the model and its data to the "
          "same device, with gpu(), cpu() or to().",
          device.name(), data.device->name()));
    }
    traced = traced || data.is_traced();
    has_empty_input = has_empty_input || (!data.is_traced() && input.elements() == 0);
  }
  if (!core::is_view(primitive) && !std::holds_alternative<core::Map>(primitive)) {
    ++varying_operations;
  }
  if (traced && !has_empty_input) {
    if (Tensor result = Trace::add(primitive, inputs); result.has_value()) return result;
  }
  const std::vector<Operand> operands = operands_of(inputs);
  const Operand result = core::result_of(primitive, operands);
  // Empty tensors stop here, so that no graph, kernel or vendor library ever meets one.
  if (has_empty_input || result.shape().elements() == 0)
    return constant(device, result.shape(), 0, result.dtype);
  if (Trace* trace = Trace::current()) {
    if (!core::is_view(primitive) || trace->can_absorb(inputs[0]))
      return trace->defer(device, primitive, inputs, result);
  }
  Tensor value = run(device, primitive, inputs, operands, result);
  if (is_looking_for_nan()) look_for_nan(primitive, inputs, value);
  return value;
}

core::Map map_of(core::Term result, const std::optional<core::AxisList>& order = {}) {
  return {std::make_shared<core::Expr>(result.builder->finish(result)), order};
}

}  // namespace

Tensor run_now(core::Backend& device, const core::Primitive& primitive,
               std::span<const Tensor> inputs, const Operand& result) {
  return run(device, primitive, inputs, operands_of(inputs), result);
}

Tensor apply(const core::Primitive& primitive, std::span<const Tensor> inputs) {
  Tensor result = compute(*Internals::data(inputs[0]).device, primitive, inputs);
  Recomputation::log(primitive, inputs, result);
  if (!Tape::any_is_active()) return result;
  if (const auto* slice = std::get_if<core::Slice>(&primitive)) {
    Tape::record_slice(inputs[0], result, *slice);
  } else {
    Tape::record(inputs, result,
                 [&](size_t input) { return pullback_of(primitive, inputs, input); });
  }
  return result;
}

Tensor apply_map(core::Term result, std::span<const Tensor> inputs,
                 const std::optional<core::AxisList>& order) {
  return ferry::apply(map_of(result, order), inputs);
}

Tensor constant(core::Backend& device, const Shape& shape, double value, DType dtype) {
  if (shape.elements() == 0) {
    return Internals::make_tensor({{dtype, core::row_major_layout(shape)}, &device});
  }
  const auto build = [&](core::ExprBuilder& builder) { return builder.real(value, dtype); };
  const Tensor scalar = compute(device, interned_map(build, value, dtype), {});
  return shape.rank() == 0 ? scalar : compute(device, core::Broadcast{shape}, {&scalar, 1});
}

Tensor iota(core::Backend& device, const core::Layout& layout) {
  return Internals::make_tensor({{DType::i64, layout, true}, &device});
}

Tensor copy_in_order(const Tensor& x, const core::AxisList& order) {
  const auto build = [&](core::ExprBuilder& builder) { return builder.input(0, x.dtype()); };
  return ferry::apply(core::Map{interned_map(build, x.dtype()).expr, order}, x);
}

Tensor in_order(const Tensor& x, const core::AxisList& order) {
  const Operand& operand = Internals::data(x).operand;
  const bool is_so = operand.layout.strides == core::dense_layout(x.shape(), order).strides;
  return is_so && !operand.is_iota ? x : copy_in_order(x, order);
}

Tensor densely(const Tensor& x) { return in_order(x, core::memory_order(layout_of(x))); }

}  // namespace ferry
