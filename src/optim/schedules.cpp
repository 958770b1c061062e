#include "ferry/schedules.hpp"

#include <numbers>

#include "ferry/elementwise.hpp"
#include "optim/checks.hpp"

namespace ferry {
namespace {

void check(const char* schedule, int64_t steps, double factor) {
  require_setting(steps >= 1, schedule, "at least one step", static_cast<double>(steps));
  require_setting(factor >= 0, schedule, "a factor of 0 or more", factor);
}

/// The half keeps an inexact division off the whole numbers.
Tensor whole_periods(const Tensor& t, int64_t period) { return floor((t + 0.5) / period); }

/// Half a cosine between two values, as `progress` goes from 0 to 1.
Tensor eased(double from, double to, const Tensor& progress) {
  return to + (from - to) / 2 * (1 + cos(std::numbers::pi * minimum(progress, 1)));
}

}  // namespace

Schedule step_decay(int64_t every, double factor) {
  check("step_decay", every, factor);
  return [=](const Tensor& t) { return pow(factor, whole_periods(t, every)); };
}

Schedule exponential_decay(int64_t every, double factor) {
  check("exponential_decay", every, factor);
  return [=](const Tensor& t) { return pow(factor, t / every); };
}

Schedule linear_decay(int64_t steps, double last) {
  check("linear_decay", steps, last);
  return [=](const Tensor& t) { return last + (1 - last) * maximum(steps - t, 0) / steps; };
}

Schedule cosine_decay(int64_t steps, double last) {
  check("cosine_decay", steps, last);
  return [=](const Tensor& t) { return eased(1, last, t / steps); };
}

Schedule cosine_restarts(int64_t period, double last) {
  check("cosine_restarts", period, last);
  return [=](const Tensor& t) {
    return eased(1, last, (t - period * whole_periods(t, period)) / period);
  };
}

Schedule warmup(int64_t steps, const Schedule& then) {
  require_setting(steps >= 0, "warmup", "0 steps or more", static_cast<double>(steps));
  return [=](const Tensor& t) {
    return where(t < steps, (t + 1) / steps, then ? then(maximum(t - steps, 0)) : ones_like(t));
  };
}

Schedule one_cycle(int64_t steps, const OneCycleOptions& options) {
  check("one_cycle", steps, options.first);
  check("one_cycle", steps, options.last);
  require_setting(options.rising >= 0 && options.rising < 1, "one_cycle", "0 <= rising < 1",
                  options.rising);
  const double peak = options.rising * steps - 1;
  return [=](const Tensor& t) {
    return where(t < peak, eased(options.first, 1, t / peak),
                 eased(1, options.last, (t - peak) / (steps - 1 - peak)));
  };
}

}  // namespace ferry
