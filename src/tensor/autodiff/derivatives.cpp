#include "ferry/derivatives.hpp"

#include "base/format.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/recomputation.hpp"
#include "tensor/autodiff/shared_rule.hpp"
#include "tensor/autodiff/tape.hpp"

namespace ferry {
namespace {

using Tensors = std::vector<Tensor>;

Tensor as_gradient_of(const Shape& shape, DType dtype, const Tensor& gradient,
                      const char* function) {
  if (gradient.shape() != shape) {
    throw ShapeError(fmt::format("{}: expected a gradient of shape {}, found {}.", function, shape,
                                 gradient.shape()));
  }
  return gradient.to(dtype);
}

SharedRule::Rule checked(SharedRule::Rule rule, size_t inputs) {
  return [rule = std::move(rule), inputs](const Tensor& gradient) {
    Tensors results = rule(gradient);
    if (results.size() == inputs) return results;
    throw ShapeError(fmt::format("custom_gradient: the rule gave {} gradients for {} inputs.",
                                 results.size(), inputs));
  };
}

}  // namespace

ValueAndPullback pullback(const TensorFunction& f, const Tensor& x) {
  const auto tape = std::make_shared<Tape>();
  const Tensor value = f(tape->watch(x));
  tape->deactivate();
  return {value, [tape, value, x](const Tensor& gradient) {
            const Tensor seed = as_gradient_of(value.shape(), value.dtype(), gradient, "pullback");
            const Tensor result = tape->pull_back(value, seed)[0];
            return result.has_value() ? result : zeros_like(x);
          }};
}

ValueAndJacobian with_jacobian(const TensorFunction& f, const Tensor& x) {
  const auto [value, back] = pullback(f, x);
  const Tensor positions =
      iota(*Internals::data(value).device, core::row_major_layout(value.shape()));
  Tensors rows;
  for (int64_t row = 0; row < value.elements(); ++row) {
    rows.push_back(reshape(back(positions == row), {x.elements()}));
  }
  if (rows.empty()) return {value, zeros({0, x.elements()}, x.dtype()).to(x.device())};
  return {value, stack(rows)};
}

Tensor jacobian(const TensorFunction& f, const Tensor& x) { return with_jacobian(f, x).jacobian; }

Tensor hessian(const TensorFunction& f, const Tensor& x) {
  return jacobian([&](const Tensor& at) { return gradient(f, at); }, x);
}

Tensor diag_hessian(const TensorFunction& f, const Tensor& x) {
  return reshape(slice(reshape(hessian(f, x), {-1}), 0, {.step = x.elements() + 1}), x.shape());
}

Tensor custom_gradient(const Tensor& value, const Tensors& inputs,
                       std::function<Tensors(const Tensor&)> rule) {
  Tensor result = stop_gradient(value);
  const auto shared = std::make_shared<SharedRule>(checked(std::move(rule), inputs.size()));
  Tape::record(inputs, result, [&](size_t input) {
    return [shared, input, shape = inputs[input].shape(),
            dtype = inputs[input].dtype()](const Tensor& gradient) {
      const Tensor part = shared->take(input, gradient);
      return part.has_value() ? as_gradient_of(shape, dtype, part, "custom_gradient") : part;
    };
  });
  return result;
}

void detail::call_recomputing(const std::function<void()>& block) { Recomputation::run(block); }

}  // namespace ferry
