#include "tensor/ops/composite.hpp"

#include "compile/dispatch.hpp"
#include "ferry/autocast.hpp"
#include "ferry/derivatives.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/recomputation.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/diagnostics/nan_search.hpp"

namespace ferry {
namespace {

Tensor whole_with_gradient_of_decomposition(const CompositeCall& call) {
  std::vector<Tensor> present, saved;
  std::vector<size_t> places;
  for (const Tensor& input : call.inputs) {
    if (input.has_value()) {
      present.push_back(input);
      places.push_back(saved.size());
    }
    saved.push_back(input.has_value() ? Recomputation::saved(input) : input);
  }
  Tensor result;
  {
    const Tape::Pause unrecorded;
    result = ferry::apply(call.op, std::span<const Tensor>(present));
  }
  Tape::record(present, result, [&](size_t input) -> Pullback {
    return [saved, place = places[input], decomposition = call.decomposition](const Tensor& g) {
      // The inputs have been cast already.
      const Autocast none(DType::f32);
      const auto of_one = [&](const Tensor& x) {
        std::vector<Tensor> inputs = saved;
        inputs[place] = x;
        return decomposition(inputs);
      };
      return pullback(of_one, saved[place]).back(g);
    };
  });
  return result;
}

}  // namespace

bool is_claimed(const core::Composite& op, const std::vector<Tensor>& inputs) {
  core::Backend& device = *Internals::data(inputs[0]).device;
  // The search for a NaN names the very operation that made it.
  if (!core::has_kernel_for(device, op.name) || is_looking_for_nan()) return false;
  std::vector<core::Operand> operands;
  for (const Tensor& input : inputs) {
    if (!input.has_value()) continue;
    if (input.elements() == 0) return false;
    operands.push_back(Internals::data(input).operand);
  }
  return core::claims(device, op, operands);
}

Tensor apply_composite(const CompositeCall& call) {
  if (!is_claimed(call.op, call.inputs)) return call.decomposition(call.inputs);
  return whole_with_gradient_of_decomposition(call);
}

core::Operand result_like(const Tensor& x, DType dtype) {
  return {dtype, core::dense_layout(x.shape(), core::memory_order(layout_of(x)))};
}

}  // namespace ferry
