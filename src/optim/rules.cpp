#include "ferry/rules.hpp"

#include <cmath>
#include <utility>

#include "ferry/elementwise.hpp"
#include "optim/checks.hpp"

namespace ferry {
namespace {

using Tensors = std::vector<Tensor>;
using Betas = std::pair<double, double>;

void check_rho(const char* rule, double rho) {
  require_setting(rho >= 0 && rho <= 1, rule, "a rho from 0 to 1", rho);
}

void check_epsilon(const char* rule, double epsilon) {
  require_setting(epsilon >= 0, rule, "an epsilon of 0 or more", epsilon);
}

void check_betas(const char* rule, const Betas& beta) {
  for (const double decay : {beta.first, beta.second}) {
    require_setting(decay >= 0 && decay < 1, rule, "each beta to be at least 0 and below 1", decay);
  }
}

/// The first state of a rule of Adam's family.
Tensors moments(const char* rule, const Betas& beta, double epsilon, const Tensor& param,
                size_t count = 2, double start = 0) {
  check_betas(rule, beta);
  check_epsilon(rule, epsilon);
  Tensors state(count);
  // Each has memory of its own, or a compiled step would have to part them before it could write.
  for (Tensor& average : state) average = full_like(param, start);
  return state;
}

/// Moves a running average towards the latest value, and returns it.
const Tensor& follow(Tensor& average, double decay, const Tensor& latest) {
  static const Pointwise blend([](const Tensor& old, const Tensor& kept, const Tensor& value,
                                  const Tensor& taken) { return kept * old + taken * value; });
  return average = blend(average, decay, latest, 1 - decay);
}

/// 1 - beta^count, without the cancellation of that formula when beta is close to 1.
Tensor bias_correction(double beta, const Tensor& count) { return -expm1(count * std::log(beta)); }

/// What turns m into eta * m', and sqrt(v) into sqrt(v').
Tensors adam_factors(const Betas& beta, const Tensor& rate, const Tensor& count) {
  return {rate / bias_correction(beta.first, count), 1 / sqrt(bias_correction(beta.second, count))};
}

/// sqrt(v') + epsilon, once v has followed `latest`.
Tensor adam_divisor(RuleInputs& in, const Betas& beta, double epsilon, const Tensor& latest) {
  return sqrt(follow(in.state[1], beta.second, latest)) * in.factors[1] + epsilon;
}

Tensor adam_step(RuleInputs& in, const Betas& beta, double epsilon) {
  return in.factors[0] * follow(in.state[0], beta.first, in.gradient) /
         adam_divisor(in, beta, epsilon, square(in.gradient));
}

/// RAdam's r. As written it is a small difference of two large numbers, which f32 would lose.
Tensor effective_length(double beta, const Tensor& count) {
  const double span = -2 / std::log(beta);
  const Tensor x = count * -std::log(beta);
  const Tensor series = x / 2 - square(x) * (1. / 12 - square(x) * (1. / 720 - square(x) / 30240));
  return (2 / (1 - beta) - 1 - span) + span * where(x < 0.05, series, 1 - x / expm1(x));
}

}  // namespace

Tensor Descent::apply(RuleInputs& in) const { return in.rate * in.gradient; }

Tensors Momentum::init(const Tensor& param) const {
  check_rho("Momentum", rho);
  return {zeros_like(param)};
}

Tensor Momentum::apply(RuleInputs& in) const {
  Tensor& velocity = in.state[0];
  return velocity = rho * velocity + in.rate * in.gradient;
}

Tensors Nesterov::init(const Tensor& param) const {
  check_rho("Nesterov", rho);
  return {zeros_like(param)};
}

Tensor Nesterov::apply(RuleInputs& in) const {
  Tensor& velocity = in.state[0];
  const Tensor plain = in.rate * in.gradient;
  velocity = rho * velocity - plain;
  return plain - rho * velocity;
}

Tensors Rprop::init(const Tensor& param) const {
  require_setting(ell.first > 0 && ell.first <= 1, "Rprop", "0 < ell.first <= 1", ell.first);
  require_setting(ell.second >= 1, "Rprop", "an ell.second of 1 or more", ell.second);
  require_setting(gamma.first >= 0 && gamma.first <= gamma.second, "Rprop",
                  "a gamma.first from 0 to gamma.second", gamma.first);
  return {zeros_like(param), zeros_like(param)};
}

Tensor Rprop::apply(RuleInputs& in) const {
  Tensor& direction = in.state[0];
  Tensor& size = in.state[1];
  // The signs are multiplied, because two small gradients' product would underflow.
  const Tensor agreement = direction * sign(in.gradient);
  size = where(in.count == 1, in.rate, size);
  size = where(agreement > 0, minimum(size * ell.second, gamma.second),
               where(agreement < 0, maximum(size * ell.first, gamma.first), size));
  direction = where(agreement < 0, 0, sign(in.gradient));
  return size * direction;
}

Tensors RMSProp::init(const Tensor& param) const {
  check_rho("RMSProp", rho);
  check_epsilon("RMSProp", epsilon);
  return centred ? Tensors{zeros_like(param), zeros_like(param)} : Tensors{zeros_like(param)};
}

Tensor RMSProp::apply(RuleInputs& in) const {
  Tensor spread = follow(in.state[0], rho, square(in.gradient));
  // Under a loop-invariant gradient, rounding can take the difference below 0.
  if (centred) spread = maximum(spread - square(follow(in.state[1], rho, in.gradient)), 0);
  return in.rate * in.gradient / (sqrt(spread) + epsilon);
}

Tensors AdaGrad::init(const Tensor& param) const {
  check_epsilon("AdaGrad", epsilon);
  return {full_like(param, epsilon)};
}

Tensor AdaGrad::apply(RuleInputs& in) const {
  in.state[0] += square(in.gradient);
  return in.rate * in.gradient / (sqrt(in.state[0]) + epsilon);
}

Tensors AdaDelta::init(const Tensor& param) const {
  check_rho("AdaDelta", rho);
  check_epsilon("AdaDelta", epsilon);
  return {zeros_like(param), zeros_like(param)};
}

Tensor AdaDelta::apply(RuleInputs& in) const {
  const Tensor spread = follow(in.state[0], rho, square(in.gradient));
  Tensor step = in.gradient * sqrt(in.state[1] + epsilon) / sqrt(spread + epsilon);
  follow(in.state[1], rho, square(step));
  return step;
}

Tensors Adam::init(const Tensor& param) const { return moments("Adam", beta, epsilon, param); }

Tensors Adam::factors(const Tensor& rate, const Tensor& count) const {
  return adam_factors(beta, rate, count);
}

Tensor Adam::apply(RuleInputs& in) const { return adam_step(in, beta, epsilon); }

Tensors AdamW::init(const Tensor& param) const {
  require_setting(lambda >= 0, "AdamW", "a lambda of 0 or more", lambda);
  return moments("AdamW", beta, epsilon, param);
}

Tensors AdamW::factors(const Tensor& rate, const Tensor& count) const {
  return adam_factors(beta, rate, count);
}

Tensor AdamW::apply(RuleInputs& in) const {
  const Tensor decay = lambda * in.param;
  return adam_step(in, beta, epsilon) + (couple ? in.rate * decay : decay);
}

Tensors AdaMax::init(const Tensor& param) const { return moments("AdaMax", beta, epsilon, param); }

Tensors AdaMax::factors(const Tensor& rate, const Tensor& count) const {
  return {rate / bias_correction(beta.first, count)};
}

Tensor AdaMax::apply(RuleInputs& in) const {
  Tensor& peak = in.state[1];
  peak = maximum(beta.second * peak, abs(in.gradient));
  return in.factors[0] * follow(in.state[0], beta.first, in.gradient) / (peak + epsilon);
}

Tensors RAdam::init(const Tensor& param) const { return moments("RAdam", beta, epsilon, param); }

Tensors RAdam::factors(const Tensor& rate, const Tensor& count) const {
  const double limit = 2 / (1 - beta.second) - 1;
  const Tensor r = effective_length(beta.second, count);
  const Tensor rectifier = sqrt((r - 4) * (r - 2) / r * (limit / ((limit - 4) * (limit - 2))));
  Tensors result = adam_factors(beta, rate * where(r > 4, rectifier, 1), count);
  result.push_back(r > 4);
  return result;
}

Tensor RAdam::apply(RuleInputs& in) const {
  return in.factors[0] * follow(in.state[0], beta.first, in.gradient) /
         where(in.factors[2], adam_divisor(in, beta, epsilon, square(in.gradient)), 1);
}

Tensors AMSGrad::init(const Tensor& param) const {
  return moments("AMSGrad", beta, epsilon, param, 3, epsilon);
}

Tensor AMSGrad::apply(RuleInputs& in) const {
  Tensor& peak = in.state[2];
  peak = maximum(peak, follow(in.state[1], beta.second, square(in.gradient)));
  return in.rate * follow(in.state[0], beta.first, in.gradient) / (sqrt(peak) + epsilon);
}

Tensors NAdam::init(const Tensor& param) const { return moments("NAdam", beta, epsilon, param); }

Tensors NAdam::factors(const Tensor& rate, const Tensor& count) const {
  return {rate * beta.first / bias_correction(beta.first, count + 1),
          sqrt(beta.second / bias_correction(beta.second, count)),
          rate * (1 - beta.first) / bias_correction(beta.first, count)};
}

Tensor NAdam::apply(RuleInputs& in) const {
  const Tensor mean = follow(in.state[0], beta.first, in.gradient);
  return (in.factors[0] * mean + in.factors[2] * in.gradient) /
         adam_divisor(in, beta, epsilon, square(in.gradient));
}

Tensors OAdam::init(const Tensor& param) const { return moments("OAdam", beta, epsilon, param, 3); }

Tensors OAdam::factors(const Tensor& rate, const Tensor& count) const {
  return adam_factors(beta, rate, count);
}

Tensor OAdam::apply(RuleInputs& in) const {
  const Tensor step = adam_step(in, beta, epsilon);
  return 2 * step - std::exchange(in.state[2], step);
}

Tensors AdaBelief::init(const Tensor& param) const {
  return moments("AdaBelief", beta, epsilon, param);
}

Tensors AdaBelief::factors(const Tensor& rate, const Tensor& count) const {
  return adam_factors(beta, rate, count);
}

Tensor AdaBelief::apply(RuleInputs& in) const {
  const Tensor mean = follow(in.state[0], beta.first, in.gradient);
  const Tensor doubt = square(in.gradient - mean) + epsilon / (1 - beta.second);
  return in.factors[0] * mean / adam_divisor(in, beta, epsilon, doubt);
}

Tensors Lion::init(const Tensor& param) const {
  check_betas("Lion", beta);
  return {zeros_like(param)};
}

Tensor Lion::apply(RuleInputs& in) const {
  Tensor ahead = in.state[0];
  follow(in.state[0], beta.second, in.gradient);
  return in.rate * sign(follow(ahead, beta.first, in.gradient));
}

}  // namespace ferry
