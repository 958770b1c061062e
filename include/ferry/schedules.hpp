#pragma once

// A schedule gives the factor by which the learning rate is multiplied, from t, the number of
// updates made so far. t is a floating tensor on the optimiser's device, so a compiled step follows
// the schedule by itself. Any elementwise function will do:
//
//     setup(Adam{}, model, {.schedule = warmup(100, cosine_decay(5000))})
//     setup(Adam{}, model, {.schedule = [](const Tensor& t) { return 1 / sqrt(1 + t); }})

#include <functional>

#include "ferry/export.hpp"
#include "ferry/tensor.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

using Schedule = std::function<Tensor(const Tensor& t)>;

/// factor^floor(t / every)
Schedule step_decay(int64_t every, double factor = 0.1);
/// factor^(t / every)
Schedule exponential_decay(int64_t every, double factor);
/// From 1 to `last` in a straight line over that many steps, then `last`.
Schedule linear_decay(int64_t steps, double last = 0);
/// last + (1 - last) * (1 + cos(pi * t / steps)) / 2 for that many steps, then `last`.
Schedule cosine_decay(int64_t steps, double last = 0);
/// cosine_decay, begun again after each `period` steps.
Schedule cosine_restarts(int64_t period, double last = 0);
/// (t + 1) / steps for that many steps. After them it is `then`, counted from there, or else 1.
Schedule warmup(int64_t steps, const Schedule& then = {});

struct OneCycleOptions {
  double rising = 0.3;  ///< The share of the steps before the peak.
  double first = 1.0 / 25;
  double last = 1.0 / 25e4;
};

/// Half a cosine from `first` up to 1, and another down to `last` at the last of the steps.
Schedule one_cycle(int64_t steps, const OneCycleOptions& options = {});

}  // namespace ferry
FERRY_EXPORT_END
