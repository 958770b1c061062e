#pragma once

// Whole steps and epochs, and closures that tell a loop when to stop.

#include <functional>
#include <optional>

#include "ferry/compile.hpp"
#include "ferry/dataset.hpp"
#include "ferry/export.hpp"
#include "ferry/optimiser.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

namespace detail {
ValueAndGradients train_step(const std::function<Tensor()>& loss, const Fields& model,
                             const Optimiser& optimiser, const Batch& batch);
/// Throws if it is not finite, or if the optimiser has come to skip more updates than `skipped`.
double read_loss(const Tensor& loss, int64_t batch, const Optimiser& optimiser, int64_t skipped);
}  // namespace detail

/// Takes the gradient of `loss(model, batch.x, batch.y)`, updates the model, and returns both.
/// If the loss is not finite, or `update` skips the step, the model, its running statistics and
/// the optimiser stay as they were. That is decided on the device, so nothing waits, and it works
/// inside `compile`.
/// `loss` may return a tuple, as for `with_gradient`.
template <class Loss, detail::AnyModel Model>
auto train_step_with_gradient(const Loss& loss, const Model& model, const Batch& batch,
                              const Optimiser& optimiser) {
  const auto on_batch = [&] { return loss(model, batch.x, batch.y); };
  return detail::passing_extras(on_batch, [&](const std::function<Tensor()>& f) {
    return detail::train_step(f, detail::Fields(model), optimiser, batch);
  });
}

/// The same, returning only what `loss` did.
template <class Loss, detail::AnyModel Model>
auto train_step(const Loss& loss, const Model& model, const Batch& batch,
                const Optimiser& optimiser) {
  return train_step_with_gradient(loss, model, batch, optimiser).value;
}

struct EpochOptions {
  bool compile = false;  ///< Compiles the step, anew for each call of `train`.
};

/// One epoch: a `train_step` for each Batch of `data`. Returns the mean of their losses.
/// It throws at the first loss, gradient or update that is not finite, with the model as it was
/// before that batch. A gradient that a lower loss scale may mend only skips its step.
template <class Loss, detail::AnyModel Model, class Data>
double train(const Loss& loss, const Model& model, const Data& data, const Optimiser& optimiser,
             const EpochOptions& options = {}) {
  const auto step = [&](const Tensor& x, const Tensor& y = {}) {
    return detail::loss_in(train_step(loss, model, {x, y}, optimiser));
  };
  const auto compiled = compile(step);
  const int64_t skipped = optimiser.skipped_updates();
  double total = 0;
  int64_t batches = 0;
  for (const Batch& batch : data) {
    const Tensor value = !options.compile      ? step(batch.x, batch.y)
                         : batch.y.has_value() ? compiled(batch.x, batch.y)
                                               : compiled(batch.x);
    total += detail::read_loss(value, batches++, optimiser, skipped);
  }
  return batches > 0 ? total / static_cast<double>(batches) : 0;
}

/// Each call of the result calls `predicate`, and is true if that held `wait` times in a row.
std::function<bool()> patience(std::function<bool()> predicate, int64_t wait);

struct StoppingOptions {
  /// How much better the new score is than the old one. By default lower is better: old - new.
  std::function<double(double old_score, double new_score)> distance = {};
  /// What the first score is compared with. By default it only sets the mark.
  std::optional<double> init_score = {};
  /// The least distance that counts: by default 0 for early_stopping, and 1e-6 for plateau.
  std::optional<double> min_dist = {};
};

/// Each call of the result calls `score`, and is true if `delay` scores in a row were less than
/// `min_dist` better than the best before them. NaN is never better.
std::function<bool()> early_stopping(std::function<double()> score, int64_t delay,
                                     const StoppingOptions& options = {});
/// Likewise, if `width` scores in a row were each less than `min_dist` from the one before.
std::function<bool()> plateau(std::function<double()> score, int64_t width,
                              const StoppingOptions& options = {});
/// A call of the result calls `f`, unless `f` last returned less than `seconds` ago.
std::function<void()> throttle(std::function<void()> f, double seconds);

}  // namespace ferry
FERRY_EXPORT_END
