#include "ferry/activations.hpp"

#include <cmath>
#include <numbers>

#include "base/format.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/random.hpp"
#include "nn/precision.hpp"
#include "tensor/autodiff/recomputation.hpp"
#include "tensor/autodiff/tape.hpp"

namespace ferry {
namespace {

/// Beyond this every gate is exactly 0 or 1, even in f64.
constexpr double far_out = 1000;

Tensor clamped(const Tensor& x) { return minimum(maximum(x, -far_out), far_out); }

/// x * gate(x), for a gate that rises from 0 to 1. The plain product, or its slope, would be
/// infinity times 0 at the ends.
Tensor gated(const Tensor& x, Tensor (*gate)(const Tensor&)) {
  return maximum(x, -far_out) * gate(clamped(x));
}

/// `f(x)`, whose gradient is `pullback(x, g)`. Written by hand, that of a gated function takes half
/// the instructions of the derived one, which lets a GEMM's epilogue keep up with its products.
Tensor with_pullback(const Pointwise& f, const Pointwise& pullback, const Tensor& x) {
  Tensor y;
  {
    const Tape::Pause unrecorded;
    y = f(x);
  }
  Tape::record({&x, 1}, y, [&](size_t) -> Pullback {
    return [&pullback, x = Recomputation::saved(x)](const Tensor& g) { return pullback(x, g); };
  });
  return y;
}

Tensor normal_cdf(const Tensor& x) { return 0.5 + 0.5 * erf(x * (1 / std::numbers::sqrt2)); }

/// The sigmoid of linear * x + cubic * x^3 comes close to that.
constexpr double linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi,
                 cubic = 0.044715 * linear;

Tensor near_normal_cdf(const Tensor& x) { return sigmoid(x * (linear + cubic * (x * x))); }

/// -|x| as a real number, with a slope of -1 at 0, so that the smooth functions built from two
/// halves keep all their derivatives there.
Tensor folded_down(const Tensor& x) { return where(x < 0, x, -1.0 * x); }

void check_not_negative(const char* caller, const char* what, double value) {
  if (value >= 0) return;
  throw Error(fmt::format("{}: expected a {} of 0 or more, found {}.", caller, what, value));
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
  check_not_negative("relu_x", "bound", bound);
  static const Pointwise f(
      [](const Tensor& x, const Tensor& top) { return where(x <= 0, 0, where(x >= top, top, x)); });
  return f(input, bound);
}

Tensor band_pass(const Tensor& x, double bound) {
  check_not_negative("band_pass", "bound", bound);
  return clip(x, -bound, bound);
}

Tensor hard_tanh(const Tensor& x) { return band_pass(x, 1); }

Tensor hard_sigmoid(const Tensor& input) {
  static const Pointwise f(
      [](const Tensor& x) { return where(x <= -3, 0, where(x >= 3, 1, (x + 3.0) / 6)); });
  return f(input);
}

Tensor hard_swish(const Tensor& input) {
  static const Pointwise f([](const Tensor& x) {
    return where(x <= -3, 0, where(x >= 3, x, x * (x + 3.0) * (1.0 / 6)));
  });
  return f(input);
}

Tensor leaky_relu(const Tensor& x) { return leaky_relu(x, 0.01); }

Tensor leaky_relu(const Tensor& input, double a) {
  static const Pointwise f(
      [](const Tensor& x, const Tensor& leak) { return where(x <= 0, leak * x, x); });
  return a == 0 ? relu(input) : f(input, a);
}

Tensor rrelu(const Tensor& x) { return rrelu(x, 1.0 / 8, 1.0 / 3); }

Tensor rrelu(const Tensor& input, double lo, double hi) {
  if (!(lo <= hi)) throw Error(fmt::format("rrelu: expected lo <= hi, found {} and {}.", lo, hi));
  static const Pointwise f(
      [](const Tensor& x, const Tensor& uniform, const Tensor& least, const Tensor& range) {
        return where(x <= 0, (least + range * uniform) * x, x);
      });
  return f(input, rand_like(is_floating(input.dtype()) ? input : widened(input)), lo, hi - lo);
}

Tensor trelu(const Tensor& x) { return trelu(x, 1); }

Tensor trelu(const Tensor& input, double theta) {
  static const Pointwise f(
      [](const Tensor& x, const Tensor& threshold) { return where(x <= threshold, 0, x); });
  return f(input, theta);
}

Tensor threshold_relu(const Tensor& x) { return trelu(x); }
Tensor threshold_relu(const Tensor& x, double theta) { return trelu(x, theta); }

Tensor soft_shrink(const Tensor& x) { return soft_shrink(x, 0.5); }

Tensor soft_shrink(const Tensor& input, double lambda) {
  check_not_negative("soft_shrink", "lambda", lambda);
  static const Pointwise f([](const Tensor& x, const Tensor& by) {
    return where(x < -by, x + by, where(x <= by, 0, x - by));
  });
  return f(input, lambda);
}

Tensor elu(const Tensor& x) { return elu(x, 1); }

Tensor elu(const Tensor& input, double alpha) {
  static const Pointwise f(
      [](const Tensor& x, const Tensor& depth) { return where(x >= 0, x, depth * expm1(x)); });
  return f(input, alpha);
}

Tensor celu(const Tensor& x) { return celu(x, 1); }

Tensor celu(const Tensor& input, double alpha) {
  if (!(alpha > 0)) throw Error(fmt::format("celu: expected an alpha above 0, found {}.", alpha));
  static const Pointwise f([](const Tensor& x, const Tensor& depth) {
    return where(x >= 0, x, depth * expm1(x / depth));
  });
  return f(input, alpha);
}

Tensor selu(const Tensor& input) {
  static const Pointwise f([](const Tensor& x) {
    return 1.0507009873554805 * where(x > 0, x, 1.6732632423543772 * expm1(x));
  });
  return f(input);
}

Tensor log_sigmoid(const Tensor& input) {
  static const Pointwise f([](const Tensor& x) { return -softplus(-1.0 * x); });
  return f(input);
}

Tensor softplus(const Tensor& input) {
  static const Pointwise f(
      [](const Tensor& x) { return where(x < 0, 0, x) + log1p(exp(folded_down(x))); });
  return f(input);
}

Tensor softsign(const Tensor& input) {
  static const Pointwise f([](const Tensor& x) {
    const Tensor size = abs(1.0 * x);
    return where(size == INFINITY, sign(x), x / (1 + size));
  });
  return f(input);
}

Tensor log_cosh(const Tensor& input) {
  static const Pointwise f([](const Tensor& x) {
    // Near 0 the second form cancels to noise; far from it the first overflows.
    const Tensor down = folded_down(x);
    const Tensor change = expm1(down);
    return where(down > -1, log1p(square(change) / (2 * (1 + change))),
                 log1p(square(1 + change)) - down - std::numbers::ln2);
  });
  return f(input);
}

Tensor tanh_shrink(const Tensor& input) {
  static const Pointwise f([](const Tensor& x) { return x - tanh(x); });
  return f(input);
}

Tensor lisht(const Tensor& input) {
  static const Pointwise f([](const Tensor& x) {
    const Tensor size = abs(1.0 * x);
    return where(size >= far_out, size, x * tanh(x));
  });
  return f(input);
}

Tensor swish(const Tensor& input) {
  static const Pointwise f([](const Tensor& x) { return gated(x, sigmoid); });
  static const Pointwise pullback([](const Tensor& given, const Tensor& g) {
    const Tensor x = clamped(given), gate = sigmoid(x);
    return g * (gate * (1 + x * (1 - gate)));
  });
  return with_pullback(f, pullback, input);
}

Tensor mish(const Tensor& input) {
  static const Pointwise f([](const Tensor& x) {
    return gated(x, [](const Tensor& near) { return tanh(softplus(near)); });
  });
  return f(input);
}

Tensor gelu_erf(const Tensor& input) {
  static const Pointwise f([](const Tensor& x) { return gated(x, normal_cdf); });
  static const Pointwise pullback([](const Tensor& given, const Tensor& g) {
    const Tensor x = clamped(given);
    return g * (normal_cdf(x) +
                x * (std::numbers::inv_sqrtpi / std::numbers::sqrt2) * exp(-0.5 * (x * x)));
  });
  return with_pullback(f, pullback, input);
}

Tensor gelu_sigmoid(const Tensor& input) {
  static const Pointwise f([](const Tensor& x) { return gated(x, near_normal_cdf); });
  static const Pointwise pullback([](const Tensor& given, const Tensor& g) {
    const Tensor x = clamped(given), gate = near_normal_cdf(x);
    return g * (gate * (1 + x * (linear + 3 * cubic * (x * x)) * (1 - gate)));
  });
  return with_pullback(f, pullback, input);
}

// 1 + tanh(u) cancels for a negative u, where the sigmoid keeps its digits.
Tensor gelu_tanh(const Tensor& x) { return gelu_sigmoid(x); }
Tensor gelu(const Tensor& x) { return gelu_tanh(x); }

Tensor tanh_fast(const Tensor& x) { return tanh(x); }
Tensor sigmoid_fast(const Tensor& x) { return sigmoid(x); }

}  // namespace ferry
