#include "train/trainer.hpp"

#include <fmt/format.h>

#include <cmath>
#include <sstream>

#include "descriptions/training.hpp"
#include "ferry/checkpoint.hpp"
#include "ferry/compile.hpp"
#include "ferry/elementwise.hpp"
#include "train/scoring/tester.hpp"

namespace ferry::runs {
namespace {

/// The note of an unfinished epoch's samples, sum of losses and seconds.
constexpr const char* epoch_note = "epoch";

/// A GPU leaves the cores free to make them ahead.
DataLoader training_batches(const Recipe& recipe, const Device& device, const Ranks& ranks) {
  return DataLoader(recipe.data.train, ranks.shard({.batch_size = recipe.options.batch,
                                                    .shuffle = true,
                                                    .parallel = device != Device(),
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

}  // namespace

Trainer::Trainer(const Chain& model, const Recipe& recipe, const Device& device, const Crew& crew)
    : recipe_(recipe),
      crew_(crew),
      models_(model, device, recipe.options.average.value()),
      train_(to(training_batches(recipe, device, crew.ranks()), device)),
      optimiser_(crew.ranks().distribute(
          optimiser_for(models_.latest, recipe.options, train_.size()), models_.latest)),
      loss_sum_(zeros({}).to(device)) {
  const TaskKind task = recipe.data.preprocessing.task();
  const Ranks& ranks = crew.ranks();
  ranks.synchronize(models_.candidate());
  step_ = compile_pure([models = models_, optimiser = optimiser_, task, total = loss_sum_, &ranks](
                           const Tensor& x, const Tensor& y) {
    const Tensor loss = train_on_batch(models.latest, optimiser, x, y, task);
    total.set(total + ranks.allreduce(loss * x.size(0)));
    models.update_average();
  });
}

bool Trainer::learn(int64_t epoch) {
  // A run that was stopped while it tested has learnt all of this epoch.
  if (train_.position().epoch > epoch) return true;
  if (crew_.should_stop()) return false;
  const int64_t samples = samples_to_learn(recipe_, crew_.ranks());
  RunProgress progress = {.epoch = epoch + 1, .samples = samples, .loss = [&] { return loss(); }};
  for (const auto [x, y] : train_) {
    if (samples_seen_ == samples) continue;
    step_(x, y);
    samples_seen_ += std::min(recipe_.options.batch, samples - samples_seen_);
    if (crew_.should_stop()) return false;
    progress.samples_done = samples_seen_;
    crew_.tell(&RunCallbacks::on_batch, progress);
  }
  // Each rank has running statistics of its own, and it is the leader's that are saved.
  crew_.ranks().synchronize(models_.latest);
  if (models_.average) crew_.ranks().synchronize(*models_.average);
  return true;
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
  ferry::save_checkpoint(models_, optimiser_, train_, path, notes);
}

void Trainer::load_checkpoint(const std::string& path) {
  std::istringstream note(ferry::load_checkpoint(models_, optimiser_, train_, path)[epoch_note]);
  double total = 0;
  if (!(note >> samples_seen_ >> total >> seconds_before_)) {
    throw FileError(path + " is corrupt: it does not say how far its epoch got.");
  }
  crew_.require_same(fmt::format("{} {}", train_.position().epoch, samples_seen_), "their " + path);
  loss_sum_.set(full({}, total).to(loss_sum_.device()));
  adjust(optimiser_, recipe_.options.lr.value());
  watch_ = {};
}

}  // namespace ferry::runs
