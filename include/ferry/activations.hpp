#pragma once

// Each activation acts on every element, keeps the shape, and runs as one kernel. NaN stays NaN,
// and an infinity gives the function's limit, in value and in slope. The slope at a kink is 0
// unless the entry says otherwise. `tanh` is in elementwise.hpp.

#include "ferry/export.hpp"
#include "ferry/function.hpp"
#include "ferry/reductions.hpp"

FERRY_EXPORT_BEGIN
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
/// Clamps to [-bound, bound].
Tensor band_pass(const Tensor& x, double bound);
/// Clamps to [-1, 1].
Tensor hard_tanh(const Tensor& x);
/// (x + 3) / 6, clamped to [0, 1].
Tensor hard_sigmoid(const Tensor& x);
/// x * hard_sigmoid(x). The slope is 0 at -3, and 1 at 3.
Tensor hard_swish(const Tensor& x);
/// x above 0, else a * x. The slope at 0 is `a`, which is 0.01 by default.
Tensor leaky_relu(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double a);
/// leaky_relu, with an `a` drawn for each element from [lo, hi), by default [1/8, 1/3).
/// It is random outside training too.
Tensor rrelu(const Tensor& x);
Tensor rrelu(const Tensor& x, double lo, double hi);
/// x above `theta`, else 0. `theta` is 1 by default.
Tensor trelu(const Tensor& x);
Tensor trelu(const Tensor& x, double theta);
/// Another name for trelu.
Tensor threshold_relu(const Tensor& x);
Tensor threshold_relu(const Tensor& x, double theta);
/// Moves x towards 0 by `lambda`, and stops there. `lambda` is 0.5 by default.
Tensor soft_shrink(const Tensor& x);
Tensor soft_shrink(const Tensor& x, double lambda);

/// alpha * (exp(x) - 1) below 0, else x. The slope at 0 is 1. `alpha` is 1 by default.
Tensor elu(const Tensor& x);
Tensor elu(const Tensor& x, double alpha);
/// alpha * (exp(x / alpha) - 1) below 0, else x. `alpha` is above 0, and 1 by default.
Tensor celu(const Tensor& x);
Tensor celu(const Tensor& x, double alpha);
/// 1.0507 * elu(x, 1.6733). The slope at 0 is that on its left.
Tensor selu(const Tensor& x);

/// 1 / (1 + exp(-x))
Tensor sigmoid(const Tensor& x);
/// log(sigmoid(x))
Tensor log_sigmoid(const Tensor& x);
/// log(1 + exp(x))
Tensor softplus(const Tensor& x);
/// x / (1 + |x|)
Tensor softsign(const Tensor& x);
/// log(cosh(x))
Tensor log_cosh(const Tensor& x);
/// x - tanh(x)
Tensor tanh_shrink(const Tensor& x);
/// x * tanh(x)
Tensor lisht(const Tensor& x);
/// x * sigmoid(x), which PyTorch calls SiLU.
Tensor swish(const Tensor& x);
/// x * tanh(softplus(x))
Tensor mish(const Tensor& x);

/// x * (1 + erf(x / sqrt(2))) / 2, which is PyTorch's default GELU.
Tensor gelu_erf(const Tensor& x);
/// x * (1 + tanh(u)) / 2, where u = sqrt(2 / pi) * (x + 0.044715 * x^3).
Tensor gelu_tanh(const Tensor& x);
/// x * sigmoid(2 * u), which is the same curve.
Tensor gelu_sigmoid(const Tensor& x);
/// Another name for gelu_tanh.
Tensor gelu(const Tensor& x);

/// Flux's names for its approximations. Here they are `tanh` and `sigmoid` themselves.
Tensor tanh_fast(const Tensor& x);
Tensor sigmoid_fast(const Tensor& x);

/// exp(x) / sum(exp(x)) along an axis, by default the last. Elements that are +infinity share all
/// the weight; if all are -infinity the result is NaN.
Tensor softmax(const Tensor& x);
Tensor softmax(const Tensor& x, int axis);
/// Its logarithm, which stays exact where softmax underflows.
Tensor log_softmax(const Tensor& x);
Tensor log_softmax(const Tensor& x, int axis);
/// log(sum(exp(x))) without overflow, by default over all axes. Of nothing, it is -infinity.
Tensor logsumexp(const Tensor& x);
Tensor logsumexp(const Tensor& x, const ReduceOptions& options);

}  // namespace ferry
FERRY_EXPORT_END
