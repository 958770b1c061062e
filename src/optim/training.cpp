#include "ferry/training.hpp"

#include <chrono>
#include <cmath>
#include <utility>

#include "ferry/elementwise.hpp"
#include "ferry/views.hpp"
#include "optim/checks.hpp"
#include "optim/soundness.hpp"
#include "tensor/data.hpp"

namespace ferry {
namespace {

double improvement(const StoppingOptions& options, double old_score, double new_score) {
  return options.distance ? options.distance(old_score, new_score) : old_score - new_score;
}

}  // namespace

ValueAndGradients detail::train_step(const std::function<Tensor()>& loss, const Fields& model,
                                     const Optimiser& optimiser, const Batch& batch) {
  std::vector<std::pair<const Field*, Tensor>> before;
  for (const Field& field : model.list()) {
    if (field.state != nullptr) before.emplace_back(&field, field.state->value());
  }
  ValueAndGradients result = with_gradient(loss, model, optimiser);
  std::erase_if(before, [](const auto& entry) {
    const Tensor now = entry.first->state->value();
    return Internals::data(now).identity == Internals::data(entry.second).identity;
  });
  const Tensor is_sound = isfinite(reshape(result.value, {}));
  const bool has_samples = batch.x.has_value() && batch.x.rank() > 0;
  const Tensor was_taken = update(optimiser, model, result.gradients,
                                  {.samples = has_samples ? batch.x.size(0) : 1}, is_sound);
  // The forward pass has already mixed the batch into the running statistics. The loss of a rank
  // without samples stops no update, but its statistics are no better.
  const Tensor stands = was_taken & is_sound;
  for (const auto& [field, old] : before) {
    const Tensor now = field->state->value();
    const Tensor is_spoilt = is_unsound(now, soundness_of(model, *field));
    field->state->set(where(stands & !is_spoilt, now, old));
  }
  return result;
}

double detail::read_loss(const Tensor& loss, int64_t batch, const Optimiser& optimiser,
                         int64_t skipped) {
  const auto value = loss.item<double>();
  if (!std::isfinite(value)) {
    throw Error(fmt::format(
        "train: the loss of batch {} (from 0) is {}, so training stopped before its update. Lower "
        "the learning rate, and check the data for NaN and infinity.",
        batch, value));
  }
  if (optimiser.skipped_updates() == skipped) return value;
  throw Error(fmt::format(
      "train: the loss of batch {} (from 0) is {}, but its gradient or its update is not finite, "
      "so training stopped before that update. {}",
      batch, value, advice_on_skipped_updates));
}

std::function<bool()> patience(std::function<bool()> predicate, int64_t wait) {
  require_setting(wait >= 1, "patience", "to wait for 1 call or more", static_cast<double>(wait));
  return [predicate = std::move(predicate), wait, count = int64_t{0}]() mutable {
    count = predicate() ? count + 1 : 0;
    return count >= wait;
  };
}

std::function<bool()> early_stopping(std::function<double()> score, int64_t delay,
                                     const StoppingOptions& options) {
  const auto is_no_better = [score = std::move(score), options,
                             best = options.init_score]() mutable {
    const double latest = score();
    if (std::isnan(latest)) return true;
    const double gain = best ? improvement(options, *best, latest) : INFINITY;
    if (gain >= 0) best = latest;
    return !(gain >= options.min_dist.value_or(0));
  };
  return patience(is_no_better, delay);
}

std::function<bool()> plateau(std::function<double()> score, int64_t width,
                              const StoppingOptions& options) {
  const auto is_level = [score = std::move(score), options, last = options.init_score]() mutable {
    const std::optional<double> before = std::exchange(last, score());
    return before &&
           std::abs(improvement(options, *before, *last)) < options.min_dist.value_or(1e-6);
  };
  return patience(is_level, width);
}

std::function<void()> throttle(std::function<void()> f, double seconds) {
  using Clock = std::chrono::steady_clock;
  require_setting(seconds >= 0, "throttle", "0 seconds or more", seconds);
  return [f = std::move(f), seconds, last = std::optional<Clock::time_point>()]() mutable {
    if (last && std::chrono::duration<double>(Clock::now() - *last).count() < seconds) return;
    f();
    last = Clock::now();
  };
}

}  // namespace ferry
