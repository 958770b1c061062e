#include "ferry/activations.hpp"

#include "base/format.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/gradient.hpp"
#include "ferry/reductions.hpp"
#include "nn/precision.hpp"

namespace ferry {
namespace {

/// Shifted so that the largest along the axis is 0, and `exp` cannot overflow. The shift cancels
/// in softmax, so it needs no gradient.
Tensor below_maximum(const Tensor& input, int axis) {
  Tensor x = widened(input);
  if (x.size(axis) == 0) return x;
  return x - max(stop_gradient(x), {.axis = axis, .keep_axes = true});
}

}  // namespace

Tensor identity(const Tensor& x) { return x; }

Tensor relu(const Tensor& input) {
  static const Pointwise f([](const Tensor& x) { return where(x <= 0, 0, x); });
  return f(input);
}

Tensor relu6(const Tensor& input) {
  static const Pointwise f([](const Tensor& x) { return where(x <= 0, 0, where(x >= 6, 6, x)); });
  return f(input);
}

Tensor relu_x(const Tensor& input, double bound) {
  if (!(bound >= 0)) {
    throw Error(fmt::format("relu_x: expected a bound of 0 or more, found {}.", bound));
  }
  static const Pointwise f(
      [](const Tensor& x, const Tensor& top) { return where(x <= 0, 0, where(x >= top, top, x)); });
  return f(input, bound);
}

Tensor sigmoid(const Tensor& input) {
  static const Pointwise f([](const Tensor& x) {
    // exp(-x) overflows for a very negative x, and its gradient would be infinity times 0.
    const Tensor small = exp(where(x < 0, x, -1.0 * x));
    return where(x < 0, small, 1) / (1 + small);
  });
  return f(input);
}

Tensor softmax(const Tensor& x) { return softmax(x, -1); }

Tensor softmax(const Tensor& x, int axis) {
  const Tensor weights = exp(below_maximum(x, axis));
  return rounded_like(weights / sum(weights, {.axis = axis, .keep_axes = true}), x);
}

Tensor log_softmax(const Tensor& x) { return log_softmax(x, -1); }

Tensor log_softmax(const Tensor& x, int axis) {
  const Tensor shifted = below_maximum(x, axis);
  return rounded_like(shifted - log(sum(exp(shifted), {.axis = axis, .keep_axes = true})), x);
}

}  // namespace ferry
