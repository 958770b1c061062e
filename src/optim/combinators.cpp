#include <cmath>
#include <functional>

#include "ferry/elementwise.hpp"
#include "ferry/reductions.hpp"
#include "ferry/rules.hpp"
#include "nn/readable.hpp"
#include "optim/checks.hpp"

namespace ferry {
namespace {

using Tensors = std::vector<Tensor>;

/// What scales a norm down to `most`.
Tensor shrinkage(const Tensor& norm, const TensorOrNumber& most) {
  return where(norm <= most, 1, most / norm);
}

/// Of the 2-norm of all of them together.
Tensor shrinkage_of_length(const Tensors& gradients, double most) {
  const auto length = [&](const auto& scaled) {
    Tensor total = sum(square(scaled(gradients.at(0))));
    for (size_t i = 1; i < gradients.size(); ++i) total += sum(square(scaled(gradients[i])));
    return sqrt(total);
  };
  const Tensor plain = length(std::identity());
  if (is_readable(plain) && std::isfinite(plain.item<double>())) return shrinkage(plain, most);
  // The squares of a gradient that has exploded overflow, so a second sum is taken in larger units.
  // Its floor keeps ordinary gradients' squares from being subnormal, which is slow on a CPU.
  const double unit = plain.dtype() == DType::f64 ? 0x1p600 : 0x1p84;
  const double least = plain.dtype() == DType::f64 ? 0x1p200 : 0x1p24;
  const Tensor coarse =
      length([&](const Tensor& g) { return maximum(abs(g), least) * (1 / unit); });
  return where(isfinite(plain), shrinkage(plain, most), shrinkage(coarse, most / unit));
}

Tensor shrinkage_of_norm(const Tensor& gradient, double p, double most) {
  if (p == 2) return shrinkage_of_length({gradient}, most);
  const Tensor peak = max(abs(gradient));
  if (p == INFINITY) return shrinkage(peak, most);
  // In units of the largest element, no power overflows.
  const Tensor unit = where(peak > 0, peak, 1);
  return shrinkage(pow(sum(pow(abs(gradient) / unit, p)), 1 / p), most / unit);
}

}  // namespace

Tensors WeightDecay::init(const Tensor& /*param*/) const {
  require_setting(lambda >= 0, "WeightDecay", "a lambda of 0 or more", lambda);
  return {};
}

Tensor WeightDecay::apply(RuleInputs& in) const { return in.gradient + lambda * in.param; }

Tensors SignDecay::init(const Tensor& /*param*/) const {
  require_setting(lambda >= 0, "SignDecay", "a lambda of 0 or more", lambda);
  return {};
}

Tensor SignDecay::apply(RuleInputs& in) const { return in.gradient + lambda * sign(in.param); }

Tensors ClipGrad::init(const Tensor& /*param*/) const {
  require_setting(delta >= 0, "ClipGrad", "a delta of 0 or more", delta);
  return {};
}

Tensor ClipGrad::apply(RuleInputs& in) const { return clip(in.gradient, -delta, delta); }

Tensors ClipNorm::init(const Tensor& /*param*/) const {
  require_setting(omega >= 0, "ClipNorm", "an omega of 0 or more", omega);
  require_setting(p >= 1, "ClipNorm", "a p of 1 or more", p);
  return {};
}

Tensor ClipNorm::apply(RuleInputs& in) const {
  if (in.gradient.elements() == 0) return in.gradient;
  const Tensor factor = shrinkage_of_norm(in.gradient, p, omega);
  // An infinite norm gives a factor of 0, and NaN gives NaN.
  if (throws && is_readable(factor) && !(factor.item<double>() > 0)) {
    const auto peak = max(abs(in.gradient)).item<double>();
    if (!std::isfinite(peak)) {
      throw Error(fmt::format(
          "ClipNorm: the gradient of a parameter of shape {} has a norm of {}. Lower the learning "
          "rate, and check the data for NaN and infinity.",
          in.gradient.shape(), peak));
    }
  }
  return in.gradient * factor;
}

Tensors ClipGlobalNorm::init(const Tensor& /*param*/) const {
  require_setting(omega >= 0, "ClipGlobalNorm", "an omega of 0 or more", omega);
  return {};
}

Tensor ClipGlobalNorm::overall(const Tensors& gradients) const {
  return shrinkage_of_length(gradients, omega);
}

Tensor ClipGlobalNorm::apply(RuleInputs& in) const { return in.gradient * in.overall; }

Tensors AccumGrad::init(const Tensor& param) const {
  require_setting(n >= 1, "AccumGrad", "an n of 1 or more", static_cast<double>(n));
  return {zeros_like(param)};
}

Tensor AccumGrad::apply(RuleInputs& in) const {
  Tensor& total = in.state[0];
  total = where(in.count == 1, 0, total) + in.gradient;
  return total / n;
}

}  // namespace ferry
