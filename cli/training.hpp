#pragma once

// What `ferry train` and `ferry time` share, so that what is timed is what trains.

#include <string>

#include "ferry/ferry.hpp"

namespace ferry::cli {

/// The device that --device names. Only "auto" may fall back to the CPU, and then it says why.
inline Device chosen_device(const std::string& name) {
  return name == "auto" ? gpu_device() : Device(name);
}

/// Trains on one batch, and gives the batch's mean loss.
inline Tensor train_on_batch(const Chain& model, const Optimiser& optimiser, const Tensor& x,
                             const Tensor& y, TaskKind task = TaskKind::classification) {
  const auto objective = [&] {
    return task == TaskKind::regression ? mse(model(x), y) : logit_cross_entropy(model(x), y);
  };
  const auto [loss, gradients] = with_gradient(objective, model, optimiser);
  update(optimiser, model, gradients, {.samples = x.size(0)});
  return loss;
}

}  // namespace ferry::cli
