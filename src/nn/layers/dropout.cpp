#include "ferry/dropout.hpp"

#include <cmath>

#include "ferry/elementwise.hpp"
#include "ferry/gradient.hpp"
#include "ferry/views.hpp"
#include "ir/layout.hpp"
#include "nn/layer_support.hpp"
#include "nn/precision.hpp"
#include "tensor/ops/random.hpp"

namespace ferry {
namespace {

/// True with probability 1 - p. It is drawn in f32, since a half has too few values below 1.
Tensor kept(const Tensor& x, double p, const Axes& dims) {
  const Shape varying = dims.of(x.shape());
  Tensor like = stop_gradient(x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!core::contains(varying, axis)) like = slice(like, axis, {.stop = 1});
  }
  return rand_for_dropout(like.to(DType::f32)) >= p;
}

}  // namespace

Tensor dropout(const Tensor& x, double p, const DropoutOptions& options) {
  check_probability("dropout", p);
  if (p == 0) return x;
  const double gain = p < 1 ? 1 / (1 - p) : 0;
  return rounded_like(where(kept(x, p, options.dims), widened(x) * gain, 0), x);
}

Dropout::Dropout(double p, const DropoutOptions& options) : p(p), options(options) {
  check_probability("Dropout", p);
}

Tensor Dropout::operator()(const Tensor& x) const {
  return mode.is_training() ? dropout(x, p, options) : x;
}

std::string Dropout::description() const { return fmt::format("Dropout({})", p); }

AlphaDropout::AlphaDropout(double p) : p(p) { check_probability("AlphaDropout", p); }

Tensor AlphaDropout::operator()(const Tensor& x) const {
  if (p == 0 || !mode.is_training()) return x;
  constexpr double saturation = -1.7580993408473766;
  const double gain = p < 1 ? 1 / std::sqrt((1 - p) * (1 + p * saturation * saturation)) : 0;
  return rounded_like(gain * (where(kept(x, p, {}), widened(x), saturation) - p * saturation), x);
}

std::string AlphaDropout::description() const { return fmt::format("AlphaDropout({})", p); }

}  // namespace ferry
