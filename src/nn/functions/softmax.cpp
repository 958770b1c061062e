#include <cmath>

#include "ferry/activations.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/gradient.hpp"
#include "ferry/views.hpp"
#include "nn/precision.hpp"

namespace ferry {
namespace {

/// Shifted so that the largest along the axis is 0, and `exp` cannot overflow. The shift cancels
/// in softmax, so it needs no gradient. A row of -infinity gives NaN but passes no gradient back,
/// so that a caller who replaces such rows is rid of them in both directions.
Tensor below_maximum(const Tensor& input, int axis) {
  static const Pointwise shifted([](const Tensor& x, const Tensor& top) {
    return where(x == INFINITY, 0, where(top == -INFINITY, NAN, x - top));
  });
  Tensor x = widened(input);
  if (x.size(axis) == 0) return x;
  return shifted(x, max(stop_gradient(x), {.axis = axis, .keep_axes = true}));
}

}  // namespace

Tensor softmax(const Tensor& x) { return softmax(x, -1); }

Tensor softmax(const Tensor& x, int axis) {
  const Tensor weights = exp(below_maximum(x, axis));
  return rounded_like(weights / sum(weights, {.axis = axis, .keep_axes = true}), x);
}

Tensor log_softmax(const Tensor& x) { return log_softmax(x, -1); }

Tensor log_softmax(const Tensor& x, int axis) {
  // The exponentials add up to 1 and a remainder, which is all there is to a result near 0 and
  // would be lost in adding the two. So the largest elements are counted apart; a plan takes both
  // sums in one pass.
  static const Pointwise is_largest([](const Tensor& z) { return (z == 0).to(z.dtype()); });
  static const Pointwise excess([](const Tensor& z) { return exp(z) - (z == 0).to(z.dtype()); });
  const ReduceOptions along = {.axis = axis, .keep_axes = true};
  const Tensor shifted = below_maximum(x, axis);
  const Tensor ties = sum(is_largest(stop_gradient(shifted)), along) - 1;
  return rounded_like(shifted - log1p(sum(excess(shifted), along) + ties), x);
}

Tensor logsumexp(const Tensor& x) { return logsumexp(x, {}); }

Tensor logsumexp(const Tensor& input, const ReduceOptions& options) {
  static const Pointwise weight([](const Tensor& x, const Tensor& top) {
    return where((x == top) & !isfinite(top), 1, exp(x - top));
  });
  const Tensor x = widened(input);
  if (x.elements() == 0) return rounded_like(log(sum(x, options)), input);
  const Tensor top = max(stop_gradient(x), {.axis = options.axis, .keep_axes = true});
  const Tensor total = sum(weight(x, top), options);
  return rounded_like(reshape(top, total.shape()) + log(total), input);
}

}  // namespace ferry
