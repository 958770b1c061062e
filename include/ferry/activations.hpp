#pragma once

// NaN stays NaN, and the slope at a kink is 0.

#include "ferry/function.hpp"

namespace ferry {

/// Any function from a tensor to a tensor: `relu`, `tanh`, or a lambda.
using Activation = detail::Function<Tensor>;

Tensor identity(const Tensor& x);
/// max(x, 0)
Tensor relu(const Tensor& x);
/// Clamps to [0, 6].
Tensor relu6(const Tensor& x);
/// Clamps to [0, bound].
Tensor relu_x(const Tensor& x, double bound);
/// 1 / (1 + exp(-x))
Tensor sigmoid(const Tensor& x);

/// exp(x) / sum(exp(x)) along an axis, by default the last.
Tensor softmax(const Tensor& x);
Tensor softmax(const Tensor& x, int axis);
/// Its logarithm, which stays exact where softmax underflows.
Tensor log_softmax(const Tensor& x);
Tensor log_softmax(const Tensor& x, int axis);

}  // namespace ferry
