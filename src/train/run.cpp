#include "train/run.hpp"

#include <cmath>
#include <sstream>

#include "base/format.hpp"

namespace ferry::runs {
namespace {

/// Reading the pictures for a report can take longer than a short epoch.
constexpr double seconds_between_reports = 10;
/// The note of the best model's epoch and validation error.
constexpr const char* best_note = "best";

Tester tester_for(const Chain& model, const Recipe& recipe) {
  return {model, recipe.data.preprocessing, recipe.options.batch,
          product_dtype(recipe.options.dtype)};
}

}  // namespace

Run::Run(const Chain& model, const Recipe& recipe, const Device& device, const Crew& crew,
         const RunFolder* folder)
    : recipe_(recipe),
      crew_(crew),
      folder_(folder),
      trainer_(model, recipe, device, crew),
      tester_(tester_for(trainer_.models().candidate(), recipe)),
      metrics_(recipe.data.preprocessing.classes, num_obs(recipe.data.test)),
      summary_{.options = recipe.options,
               .device = device,
               .transport = crew.ranks().transport(device),
               .preprocessing = recipe.data.preprocessing,
               .train_samples = recipe.data.train_samples(),
               .validation_samples = recipe.data.count_of(Role::validated),
               .test_samples = num_obs(recipe.data.test)} {
  summary_.options.out = crew.leaders(folder != nullptr ? folder->folder() : "");
  if (folder != nullptr) writer_.emplace(*folder, recipe);
}

void Run::resume(const EarlierRun& earlier) {
  metrics_ = Metrics(recipe_.data.preprocessing.classes, summary_.test_samples, earlier.notes);
  summary_.epochs = metrics_.epochs();
  if (const auto note = earlier.notes.find(best_note); note != earlier.notes.end()) {
    int64_t epoch = -1;
    double error = 0;
    if (!(std::istringstream(note->second) >> epoch >> error) || epoch < 0 ||
        epoch > metrics_.count()) {
      throw FileError(earlier.checkpoint + " is corrupt: it does not say which epoch was best.");
    }
    keep_candidate(epoch, error);  // It makes room for the one that is loaded.
  }
  trainer_.load_checkpoint(earlier.checkpoint);
  if (!summary_.best_epoch && metrics_.count() > 0) start_from_trained_weights();
  crew_.note(fmt::format("Resuming {}, which has finished {} of {} epochs", summary_.options.out,
                         metrics_.count(), recipe_.options.epochs));
}

void Run::save() {
  if (!writer_) return;
  Metadata notes;
  if (summary_.best_epoch)
    notes[best_note] = fmt::format("{} {}", *summary_.best_epoch, best_error_);
  writer_->save(trainer_, metrics_, std::move(notes));
  if (folder_->has(RunFolder::model)) summary_.saved = folder_->path(RunFolder::model);
}

RunSummary Run::train() {
  crew_.tell(&RunCallbacks::on_start, summary_);
  // A finished run may have been killed between its last checkpoint and its other files.
  if (metrics_.count() >= recipe_.options.epochs) save();
  bool is_going = true;
  while (is_going && metrics_.count() < recipe_.options.epochs) is_going = run_epoch();
  if (is_going) is_going = test_best();
  if (!is_reported_) report();
  if (folder_ != nullptr && folder_->has(RunFolder::report))
    summary_.report = folder_->path(RunFolder::report);
  summary_.finished = is_going;
  return summary_;
}

void Run::start_from_trained_weights() {
  // This is not to be stopped, since a resumed run could not tell that it had been left out.
  const RunCallbacks none;
  const double error =
      mean_error(tester_(recipe_.data.validation, Crew(crew_.ranks(), none), {}).value());
  if (!std::isfinite(error)) throw diverged("The first weights' validation error is");
  keep_candidate(metrics_.count(), error);
}

bool Run::run_epoch() {
  std::optional<Verdicts> validated, tested;
  if (trainer_.learn(metrics_.count())) validated = test(tester_, recipe_.data.validation);
  if (validated) tested = test(tester_, recipe_.data.test);

  // A run that has diverged must not replace its last good checkpoint.
  const double loss = trainer_.loss();
  if (!tested) {
    save();
    return false;
  }
  const double error = mean_error(*validated);
  if (!std::isfinite(score_of(*tested, recipe_.data.preprocessing.task()).loss))
    throw diverged("The test loss is");
  if (!std::isfinite(error)) throw diverged("The validation error is");
  metrics_.add(loss, error, *tested, trainer_.seconds());
  summary_.epochs.push_back(metrics_.epochs().back());
  trainer_.begin_epoch();
  if (error < best_error_) {
    keep_candidate(metrics_.count(), error);
    best_verdicts_ = std::move(tested);
  }
  save();

  is_reported_ = false;
  if (metrics_.count() == 1 || since_report_.seconds() > seconds_between_reports) report();
  crew_.tell(&RunCallbacks::on_epoch, summary_);
  trainer_.begin_epoch();
  return true;
}

bool Run::test_best() {
  if (best_verdicts_) return true;
  const Chain best = to(trainer_.models().best.value(), summary_.device);
  best_verdicts_ = test(tester_for(best, recipe_), recipe_.data.test);
  is_reported_ = false;
  if (best_verdicts_) summary_.test = score_of(*best_verdicts_, recipe_.data.preprocessing.task());
  return best_verdicts_.has_value();
}

void Run::keep_candidate(int64_t epoch, double error) {
  trainer_.models().keep_candidate();
  best_error_ = error;
  best_verdicts_.reset();
  summary_.best_epoch = epoch;
  summary_.test = epoch > 0 ? metrics_.epochs()[epoch - 1].test : RunScore();
}

std::optional<Verdicts> Run::test(const Tester& tester, const Dataset& samples) const {
  const int64_t epoch = std::min(metrics_.count() + 1, recipe_.options.epochs);
  return tester(samples, crew_, {.epoch = epoch, .loss = [&] { return trainer_.loss(); }});
}

void Run::report() {
  if (!best_verdicts_) return;
  if (writer_) writer_->report(summary_, trainer_.models().latest, *best_verdicts_);
  is_reported_ = true;
  since_report_ = {};
}

}  // namespace ferry::runs
