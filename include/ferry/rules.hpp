#pragma once

// Rules for `setup`. Each entry gives the step that is subtracted from a parameter x with gradient
// g, in its update number t. What a rule remembers has x's shape, and starts at 0 unless the entry
// says otherwise. With beta = {b1, b2}:
//
//     m = b1 * m + (1 - b1) * g        m' = m / (1 - b1^t)
//     v = b2 * v + (1 - b2) * g^2      v' = v / (1 - b2^t)

#include <utility>
#include <vector>

#include "ferry/export.hpp"
#include "ferry/rule.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// eta * g
struct Descent {
  double eta = 0.1;

  Tensor apply(RuleInputs& in) const;
};

/// u, after u = rho * u + eta * g
struct Momentum {
  double eta = 0.01;
  double rho = 0.9;

  std::vector<Tensor> init(const Tensor& param) const;
  Tensor apply(RuleInputs& in) const;
};

/// (1 + rho) * eta * g - rho^2 * u, before u = rho * u - eta * g
struct Nesterov {
  double eta = 1e-3;
  double rho = 0.9;

  std::vector<Tensor> init(const Tensor& param) const;
  Tensor apply(RuleInputs& in) const;
};

/// s * sign(g). Each element's s starts at eta. It is multiplied by ell.second while g keeps its
/// sign, and by ell.first when that changes, in which case there is no step; it stays within gamma.
struct Rprop {
  double eta = 1e-3;
  std::pair<double, double> ell = {0.5, 1.2};
  std::pair<double, double> gamma = {1e-6, 50};

  std::vector<Tensor> init(const Tensor& param) const;
  Tensor apply(RuleInputs& in) const;
};

/// eta * g / (sqrt(q) + epsilon), where q averages g^2 with decay rho. `centred` takes the square
/// of the like average of g from q.
struct RMSProp {
  double eta = 1e-3;
  double rho = 0.9;
  double epsilon = 1e-8;
  bool centred = false;

  std::vector<Tensor> init(const Tensor& param) const;
  Tensor apply(RuleInputs& in) const;
};

/// eta * g / (sqrt(q) + epsilon), where q starts at epsilon and sums g^2.
struct AdaGrad {
  double eta = 0.1;
  double epsilon = 1e-8;

  std::vector<Tensor> init(const Tensor& param) const;
  Tensor apply(RuleInputs& in) const;
};

/// g * sqrt(d + epsilon) / sqrt(q + epsilon), where q averages g^2 and d the earlier steps'
/// squares, with decay rho. It has no learning rate.
struct AdaDelta {
  double rho = 0.9;
  double epsilon = 1e-8;

  std::vector<Tensor> init(const Tensor& param) const;
  Tensor apply(RuleInputs& in) const;
};

/// eta * m' / (sqrt(v') + epsilon)
struct Adam {
  double eta = 1e-3;
  std::pair<double, double> beta = {0.9, 0.999};
  double epsilon = 1e-8;

  std::vector<Tensor> init(const Tensor& param) const;
  std::vector<Tensor> factors(const Tensor& rate, const Tensor& count) const;
  Tensor apply(RuleInputs& in) const;
};

/// Adam's step, plus eta * lambda * x; without `couple`, plus lambda * x.
struct AdamW {
  double eta = 1e-3;
  std::pair<double, double> beta = {0.9, 0.999};
  double lambda = 0;
  double epsilon = 1e-8;
  bool couple = true;

  std::vector<Tensor> init(const Tensor& param) const;
  std::vector<Tensor> factors(const Tensor& rate, const Tensor& count) const;
  Tensor apply(RuleInputs& in) const;
};

/// eta * m' / (u + epsilon), after u = max(b2 * u, |g|)
struct AdaMax {
  double eta = 1e-3;
  std::pair<double, double> beta = {0.9, 0.999};
  double epsilon = 1e-8;

  std::vector<Tensor> init(const Tensor& param) const;
  std::vector<Tensor> factors(const Tensor& rate, const Tensor& count) const;
  Tensor apply(RuleInputs& in) const;
};

/// Adam's step times sqrt((r - 4) * (r - 2) * R / ((R - 4) * (R - 2) * r)) once r > 4, and until
/// then eta * m'. R = 2 / (1 - b2) - 1, and r = R - 2 * t * b2^t / (1 - b2^t).
struct RAdam {
  double eta = 1e-3;
  std::pair<double, double> beta = {0.9, 0.999};
  double epsilon = 1e-8;

  std::vector<Tensor> init(const Tensor& param) const;
  std::vector<Tensor> factors(const Tensor& rate, const Tensor& count) const;
  Tensor apply(RuleInputs& in) const;
};

/// eta * m / (sqrt(u) + epsilon), after u = max(u, v). m, v and u start at epsilon.
struct AMSGrad {
  double eta = 1e-3;
  std::pair<double, double> beta = {0.9, 0.999};
  double epsilon = 1e-8;

  std::vector<Tensor> init(const Tensor& param) const;
  Tensor apply(RuleInputs& in) const;
};

/// eta * (b1 * m / (1 - b1^(t + 1)) + (1 - b1) * g / (1 - b1^t)) / (sqrt(b2 * v') + epsilon)
struct NAdam {
  double eta = 1e-3;
  std::pair<double, double> beta = {0.9, 0.999};
  double epsilon = 1e-8;

  std::vector<Tensor> init(const Tensor& param) const;
  std::vector<Tensor> factors(const Tensor& rate, const Tensor& count) const;
  Tensor apply(RuleInputs& in) const;
};

/// Twice Adam's step, less Adam's previous step.
struct OAdam {
  double eta = 1e-3;
  std::pair<double, double> beta = {0.5, 0.9};
  double epsilon = 1e-8;

  std::vector<Tensor> init(const Tensor& param) const;
  std::vector<Tensor> factors(const Tensor& rate, const Tensor& count) const;
  Tensor apply(RuleInputs& in) const;
};

/// Adam's step, with v = b2 * v + (1 - b2) * (g - m)^2 + epsilon.
struct AdaBelief {
  double eta = 1e-3;
  std::pair<double, double> beta = {0.9, 0.999};
  double epsilon = 1e-16;

  std::vector<Tensor> init(const Tensor& param) const;
  std::vector<Tensor> factors(const Tensor& rate, const Tensor& count) const;
  Tensor apply(RuleInputs& in) const;
};

/// eta * sign(b1 * u + (1 - b1) * g), before u = b2 * u + (1 - b2) * g
struct Lion {
  double eta = 1e-3;
  std::pair<double, double> beta = {0.9, 0.999};

  std::vector<Tensor> init(const Tensor& param) const;
  Tensor apply(RuleInputs& in) const;
};

// The rest change the gradient on its way through an OptimiserChain.

/// g + lambda * x
struct WeightDecay {
  double lambda = 5e-4;

  std::vector<Tensor> init(const Tensor& param) const;
  Tensor apply(RuleInputs& in) const;
};

/// g + lambda * sign(x)
struct SignDecay {
  double lambda = 1e-3;

  std::vector<Tensor> init(const Tensor& param) const;
  Tensor apply(RuleInputs& in) const;
};

/// g, clamped to [-delta, delta].
struct ClipGrad {
  double delta = 10;

  std::vector<Tensor> init(const Tensor& param) const;
  Tensor apply(RuleInputs& in) const;
};

/// g, scaled down to a p-norm of omega if it is longer. Each parameter is measured alone.
struct ClipNorm {
  double omega = 10;
  double p = 2;  ///< 1 or more, or infinity.
  /// Whether `update` throws at a gradient that is not finite, on the CPU and outside `compile`.
  /// Either way, and everywhere, that update is not made.
  bool throws = true;

  std::vector<Tensor> init(const Tensor& param) const;
  Tensor apply(RuleInputs& in) const;
};

/// g, scaled down so that the gradients of all the parameters together have a 2-norm of at most
/// omega.
struct ClipGlobalNorm {
  double omega = 1;

  std::vector<Tensor> init(const Tensor& param) const;
  Tensor overall(const std::vector<Tensor>& gradients) const;
  Tensor apply(RuleInputs& in) const;
};

/// The mean of each n gradients. The rules after it, and the parameter, wait for the n-th.
struct AccumGrad {
  int64_t n = 1;

  int64_t ferry_period() const { return n; }
  std::vector<Tensor> init(const Tensor& param) const;
  Tensor apply(RuleInputs& in) const;
};

}  // namespace ferry
FERRY_EXPORT_END
