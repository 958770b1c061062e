#pragma once

#include <algorithm>

#include "descriptions/training.hpp"
#include "ferry/parameters.hpp"
#include "ferry/rules.hpp"
#include "ferry/runs.hpp"

namespace ferry::runs {

/// The precision of products that --dtype names.
inline DType product_dtype(const std::string& name) {
  return name == "bf16" ? DType::bf16 : name == "f16" ? DType::f16 : DType::f32;
}

/// `what` is completed by "not finite".
inline Error diverged(const std::string& what) {
  return Error(what +
               " not finite, so training stopped and this epoch was not saved. Lower --lr, and "
               "check the data and weights for NaN and infinity.");
}

/// For that many batches in an epoch. Biases and the norms' scales are not decayed.
template <class Model>
Optimiser optimiser_for(const Model& model, const TrainRunOptions& options, int64_t batches) {
  const double rate = options.lr.value(), decay = options.weight_decay.value();
  const auto make = rule_named(options.optimiser).make;
  const Rule rule = make == nullptr ? AdamW{.eta = rate, .lambda = decay}
                    : decay > 0     ? OptimiserChain(WeightDecay{decay}, make(rate))
                                    : make(rate);
  const int64_t steps = std::min(options.epochs, INT64_MAX / 2 / batches) * batches;
  const Optimiser optimiser = setup(rule, model,
                                    {.schedule = schedule_named(options.schedule, steps),
                                     .mixed_precision = product_dtype(options.dtype)});
  for (const Param& param : trainables(model)) {
    if (decay == 0 || param.shape().rank() > 1) continue;
    adjust(optimiser, param, make == nullptr ? Rule(AdamW{.eta = rate}) : Rule(WeightDecay{0}));
  }
  return optimiser;
}

}  // namespace ferry::runs
