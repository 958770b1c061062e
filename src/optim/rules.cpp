#include "ferry/rules.hpp"

#include <cmath>

#include "base/format.hpp"
#include "ferry/elementwise.hpp"

namespace ferry {
namespace {

/// 1 - beta^count, without the cancellation of that formula when beta is close to 1.
Tensor bias_correction(double beta, const Tensor& count) { return -expm1(count * std::log(beta)); }

bool is_decay(double beta) { return beta >= 0 && beta < 1; }

}  // namespace

std::vector<Tensor> Descent::init(const Tensor& /*param*/) const { return {}; }

RuleStep Descent::step(const Tensor& rate, const Tensor& /*count*/) const {
  return [rate](RuleInputs& in) { return rate * in.gradient; };
}

std::vector<Tensor> Momentum::init(const Tensor& param) const { return {zeros_like(param)}; }

RuleStep Momentum::step(const Tensor& rate, const Tensor& /*count*/) const {
  return [rate, *this](RuleInputs& in) {
    Tensor& velocity = in.state[0];
    velocity = rho * velocity + rate * in.gradient;
    return velocity;
  };
}

std::vector<Tensor> Adam::init(const Tensor& param) const {
  if (!is_decay(beta.first) || !is_decay(beta.second)) {
    throw Error(
        fmt::format("Adam: expected each beta to be at least 0 and below 1, found {} and {}.",
                    beta.first, beta.second));
  }
  return {zeros_like(param), zeros_like(param)};
}

RuleStep Adam::step(const Tensor& rate, const Tensor& count) const {
  const Tensor corrected_rate = rate / bias_correction(beta.first, count);
  const Tensor root_correction = 1 / sqrt(bias_correction(beta.second, count));
  return [corrected_rate, root_correction, *this](RuleInputs& in) {
    Tensor& mean = in.state[0];
    Tensor& mean_square = in.state[1];
    mean = beta.first * mean + (1 - beta.first) * in.gradient;
    mean_square = beta.second * mean_square + (1 - beta.second) * square(in.gradient);
    return corrected_rate * mean / (sqrt(mean_square) * root_correction + epsilon);
  };
}

}  // namespace ferry
