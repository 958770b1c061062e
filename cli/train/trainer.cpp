#include "trainer.hpp"

#include <fmt/format.h>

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

DataLoader training_batches(const Recipe& recipe, const Ranks& ranks) {
  return DataLoader(recipe.data.train, ranks.shard({.batch_size = recipe.options.batch,
                                                    .shuffle = true,
                                                    .seed = recipe.options.seed}));
}

/// All, unless the last batch is too small to give each rank two. The loader still counts that
/// batch, so that its position means the same on any number of ranks.
int64_t samples_to_learn(const Recipe& recipe, const Ranks& ranks) {
  const int64_t samples = num_obs(recipe.data.train), batch = recipe.options.batch;
  const bool ends_with_few = samples > batch && samples % batch < 2 * ranks.count();
  const bool needs_two = models::network_named(recipe.options.model).needs_two_samples;
  return ends_with_few && needs_two ? samples - samples % batch : samples;
}

DataLoader test_batches(const Recipe& recipe, const Ranks& ranks) {
  return DataLoader(recipe.data.test, ranks.shard({.batch_size = recipe.options.batch, .seed = 0}));
}

}  // namespace

Error diverged(const char* what) {
  return Error(fmt::format(
      "{} not finite, so training stopped and this epoch was not saved. Lower --lr, and check the "
      "data and weights for NaN and infinity.",
      what));
}

Trainer::Trainer(const Chain& model, const Recipe& recipe, const Device& device, const Crew& crew)
    : recipe_(recipe),
      crew_(crew),
      model_(to(model, device)),
      optimiser_(setup(Adam{.eta = recipe.options.lr}, model_,
                       {.mixed_precision = product_dtype(recipe.options)})),
      train_(to(training_batches(recipe, crew.ranks()), device)),
      test_(to(test_batches(recipe, crew.ranks()), device)),
      loss_sum_(zeros({}).to(device)) {
  const TaskKind task = recipe.data.preprocessing.task();
  const Ranks& ranks = crew.ranks();
  optimiser_ = ranks.distribute(optimiser_, model_);
  step_ = compile([model = model_, optimiser = optimiser_, task, total = loss_sum_, &ranks](
                      const Tensor& x, const Tensor& y) {
    total.set(total + ranks.allreduce(train_on_batch(model, optimiser, x, y, task) * x.size(0)));
  });
  infer_ = compile([model = model_, dtype = product_dtype(recipe.options)](const Tensor& x) {
    const Autocast autocast(dtype);
    return f32(model(x));
  });
}

bool Trainer::learn(int64_t epoch, const std::string& title) {
  // A run that was stopped while it tested has learnt all of this epoch.
  if (train_.position().epoch > epoch) return true;
  if (crew_.stop_signal() != 0) return false;
  const int64_t samples = samples_to_learn(recipe_, crew_.ranks());
  Progress progress(title, samples, samples_seen_);
  for (const auto [x, y] : train_) {
    if (samples_seen_ == samples) continue;
    step_(x, y);
    samples_seen_ += std::min(recipe_.options.batch, samples - samples_seen_);
    if (crew_.stop_signal() != 0) return false;
    if (crew_.is_leader() && progress.is_due())
      progress.show(samples_seen_, fmt::format("loss {:.4f}", loss()));
  }
  return true;
}

std::optional<Verdicts> Trainer::test(const std::string& title) const {
  // Each rank has running statistics of its own, and it is the leader's that are saved.
  crew_.ranks().synchronize(model_);
  Progress progress(title, num_obs(recipe_.data.test));
  Verdicts verdicts;
  for (const auto [x, y] : test_) {
    if (crew_.stop_signal() != 0) return {};
    Verdicts own;
    if (x.size(0) > 0) judge(cpu(infer_(x)), cpu(y), recipe_.data.preprocessing, own);
    crew_.gather(own, verdicts);
    if (crew_.is_leader() && progress.is_due())
      progress.show(verdicts.back().sample + 1, "testing");
  }
  return verdicts;
}

bool Trainer::has_learnt() const { return train_.position().epoch > 0 || samples_seen_ > 0; }

double Trainer::loss() const {
  const auto total = loss_sum_.value().item<double>();
  if (!std::isfinite(total)) throw diverged("The loss is");
  if (optimiser_.skipped_updates() > 0) throw diverged("A gradient or an update is");
  return samples_seen_ > 0 ? total / samples_seen_ : 0;
}

void Trainer::begin_epoch() {
  loss_sum_.set(zeros({}).to(loss_sum_.device()));
  samples_seen_ = 0;
  seconds_before_ = 0;
  watch_ = {};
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
  crew_.require_same(fmt::format("{} {}", train_.position().epoch, samples_seen_), "their " + path);
  loss_sum_.set(full({}, total).to(loss_sum_.device()));
  adjust(optimiser_, recipe_.options.lr);
  watch_ = {};
}

}  // namespace ferry::cli
