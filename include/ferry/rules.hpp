#pragma once

// Rules for `setup`. Each comment gives the step that is subtracted, for a gradient g.

#include <utility>
#include <vector>

#include "ferry/optimiser.hpp"

namespace ferry {

/// eta * g
struct Descent {
  double eta = 0.1;

  std::vector<Tensor> init(const Tensor& param) const;
  RuleStep step(const Tensor& rate, const Tensor& count) const;
};

/// v, after v = rho * v + eta * g
struct Momentum {
  double eta = 0.01;
  double rho = 0.9;

  std::vector<Tensor> init(const Tensor& param) const;
  RuleStep step(const Tensor& rate, const Tensor& count) const;
};

/// eta * m / (sqrt(v) + epsilon), where m and v are moving averages of g and g^2 that decay by
/// `beta` and are corrected for having started at 0.
struct Adam {
  double eta = 1e-3;
  std::pair<double, double> beta = {0.9, 0.999};
  double epsilon = 1e-8;

  std::vector<Tensor> init(const Tensor& param) const;
  RuleStep step(const Tensor& rate, const Tensor& count) const;
};

}  // namespace ferry
