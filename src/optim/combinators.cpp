#include <cmath>

#include "ferry/elementwise.hpp"
#include "ferry/reductions.hpp"
#include "ferry/rules.hpp"
#include "nn/readable.hpp"
#include "optim/checks.hpp"

namespace ferry {
namespace {

using Tensors = std::vector<Tensor>;

Tensor p_norm(const Tensor& x, double p) {
  if (p == 2) return sqrt(sum(square(x)));
  if (p == INFINITY) return max(abs(x));
  return pow(sum(pow(abs(x), p)), 1 / p);
}

/// What scales a norm down to `most`.
Tensor shrinkage(const Tensor& norm, double most) { return where(norm <= most, 1, most / norm); }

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
  const Tensor norm = p_norm(in.gradient, p);
  if (throws && is_readable(norm) && !std::isfinite(norm.item<double>())) {
    throw Error(fmt::format(
        "ClipNorm: the gradient of a parameter of shape {} has a norm of {}. Lower the learning "
        "rate, and check the data for NaN and infinity.",
        in.gradient.shape(), norm.item<double>()));
  }
  return in.gradient * shrinkage(norm, omega);
}

Tensors ClipGlobalNorm::init(const Tensor& /*param*/) const {
  require_setting(omega >= 0, "ClipGlobalNorm", "an omega of 0 or more", omega);
  return {};
}

Tensor ClipGlobalNorm::overall(const Tensors& gradients) const {
  Tensor total = sum(square(gradients.at(0)));
  for (size_t i = 1; i < gradients.size(); ++i) total += sum(square(gradients[i]));
  return shrinkage(sqrt(total), omega);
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
