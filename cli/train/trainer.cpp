#include "trainer.hpp"

#include <fmt/core.h>

#include <cmath>
#include <sstream>

#include "../training.hpp"
#include "progress.hpp"

namespace ferry::cli {
namespace {

/// The note of an unfinished epoch's samples, sum of losses and seconds.
constexpr const char* epoch_note = "epoch";

DType product_dtype(const TrainOptions& options) {
  if (options.dtype == "bf16") return DType::bf16;
  return options.dtype == "f16" ? DType::f16 : DType::f32;
}

DataLoader training_batches(const Recipe& recipe) {
  const int64_t samples = num_obs(recipe.data.train), batch = recipe.options.batch;
  const bool ends_with_one = samples > batch && samples % batch == 1;
  const bool needs_two = models::network_named(recipe.options.model).needs_two_samples;
  return DataLoader(recipe.data.train, {.batch_size = batch,
                                        .shuffle = true,
                                        .partial = !(ends_with_one && needs_two),
                                        .seed = recipe.options.seed});
}

DataLoader test_batches(const Recipe& recipe) {
  return DataLoader(recipe.data.test, {.batch_size = recipe.options.batch, .seed = 0});
}

Error diverged(const char* what) {
  return Error(fmt::format(
      "{} not finite, so training stopped and this epoch was not saved. Lower --lr, and check the "
      "data and weights for NaN and infinity.",
      what));
}

}  // namespace

Trainer::Trainer(const Chain& model, const Recipe& recipe, const Device& device)
    : recipe_(recipe),
      model_(to(model, device)),
      optimiser_(setup(Adam{.eta = recipe.options.lr}, model_,
                       {.mixed_precision = product_dtype(recipe.options)})),
      train_(to(training_batches(recipe), device)),
      test_(to(test_batches(recipe), device)),
      loss_sum_(zeros({}).to(device)) {
  const Task task = recipe.data.preprocessing.task();
  step_ = compile([model = model_, optimiser = optimiser_, task, total = loss_sum_](
                      const Tensor& x, const Tensor& y) {
    total.set(total + train_on_batch(model, optimiser, x, y, task) * x.size(0));
  });
  infer_ = compile([model = model_, dtype = product_dtype(recipe.options)](const Tensor& x) {
    const Autocast autocast(dtype);
    return f32(model(x));
  });
}

bool Trainer::learn(int64_t epoch, const std::string& title, const StopSignals& stop) {
  // A run that was stopped while it tested has learnt all of this epoch.
  if (train_.position().epoch > epoch) return true;
  if (stop.received() != 0) return false;
  Progress progress(title, num_obs(recipe_.data.train), samples_seen_);
  for (const auto [x, y] : train_) {
    step_(x, y);
    samples_seen_ += x.size(0);
    if (stop.received() != 0) return false;
    if (progress.is_due()) progress.show(samples_seen_, fmt::format("loss {:.4f}", loss()));
  }
  return true;
}

std::optional<Verdicts> Trainer::test(const std::string& title, const StopSignals& stop) const {
  Progress progress(title, num_obs(recipe_.data.test));
  Verdicts verdicts;
  int64_t tested = 0;
  for (const auto [x, y] : test_) {
    if (stop.received() != 0) return {};
    judge(cpu(infer_(x)), cpu(y), recipe_.data.preprocessing, verdicts);
    tested += x.size(0);
    if (progress.is_due()) progress.show(tested, "testing");
  }
  return verdicts;
}

double Trainer::loss() const {
  const auto total = loss_sum_.value().item<double>();
  if (!std::isfinite(total)) throw diverged("The loss is");
  return samples_seen_ > 0 ? total / samples_seen_ : 0;
}

void Trainer::begin_epoch() {
  loss_sum_.set(zeros({}).to(loss_sum_.device()));
  samples_seen_ = 0;
  seconds_before_ = 0;
  watch_ = {};
}

void Trainer::check_weights() const {
  for (const auto& [name, values] : state(model_)) {
    if (sum(isfinite(cpu(values))).item<int64_t>() < values.elements()) {
      throw diverged("The weights are");
    }
  }
}

void Trainer::save_checkpoint(const std::string& path, Metadata notes) const {
  notes[epoch_note] =
      fmt::format("{} {} {}", samples_seen_, loss_sum_.value().item<double>(), seconds());
  ferry::save_checkpoint(model_, optimiser_, train_, path, notes);
}

void Trainer::load_checkpoint(const std::string& path) {
  std::istringstream note(ferry::load_checkpoint(model_, optimiser_, train_, path)[epoch_note]);
  double total = 0;
  if (!(note >> samples_seen_ >> total >> seconds_before_)) {
    throw FileError(path + " is corrupt: it does not say how far its epoch got.");
  }
  loss_sum_.set(full({}, total).to(loss_sum_.device()));
  adjust(optimiser_, recipe_.options.lr);
  watch_ = {};
}

}  // namespace ferry::cli
