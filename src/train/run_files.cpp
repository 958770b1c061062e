#include "train/run_files.hpp"

#include <algorithm>
#include <filesystem>

#include "base/format.hpp"
#include "ferry/checkpoint.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/inspection.hpp"
#include "ferry/parameters.hpp"
#include "platform/files.hpp"
#include "saving/adapters.hpp"
#include "train/report/report.hpp"
#include "train/settings.hpp"

namespace ferry::runs {
namespace {

/// As it was before it was normalised.
Tensor test_picture(const RunData& data, int64_t sample) {
  Tensor x = get_obs(data.test, sample).x;
  const Preprocessing& done = data.preprocessing;
  if (done.mean.empty()) return x;
  const Shape by_channel = {done.mean.size(), 1, 1};
  return f32(x * Tensor(done.deviation, by_channel) + Tensor(done.mean, by_channel));
}

std::string settings_in(const std::filesystem::path& folder) {
  const std::string started = started_settings(folder);
  return started.empty() ? checkpoint_settings(folder / RunFolder::checkpoint) : started;
}

}  // namespace

std::string started_settings(const std::string& folder) {
  const std::filesystem::path path = std::filesystem::path(folder) / RunFolder::started;
  if (!std::filesystem::exists(path)) return "";
  const core::InputFile file(path);
  return file.start(file.size());
}

std::string checkpoint_settings(const std::string& checkpoint) {
  const Metadata notes = read_checkpoint_notes(checkpoint);
  if (notes.contains("settings")) return notes.at("settings");
  throw FileError(checkpoint + " is a checkpoint, but ferry train did not write it.");
}

std::string name_of_runs(const TrainRunOptions& options) {
  const bool is_network = std::ranges::count(models::network_names(), options.model) > 0;
  return options.lora == 0 && (is_network || options.model.empty()) ? options.model : "lora";
}

std::string folder_to_resume(const TrainRunOptions& given) {
  std::string best;
  int fewest = 0;
  for (const std::string& folder : RunFolder::latest_first(name_of_runs(given))) {
    try {
      const int differences = count_differences(given, settings_in(folder), folder);
      if (!best.empty() && differences >= fewest) continue;
      best = folder;
      fewest = differences;
    } catch (const FileError&) {
      // The latest run may be the one that is meant, but an old one should not be in the way.
      if (best.empty()) throw;
    }
  }
  return best;
}

RunWriter::RunWriter(const RunFolder& folder, const Recipe& recipe)
    : folder_(folder), recipe_(recipe), of_model_(recipe.blueprint().to_metadata()) {
  of_model_.merge(recipe.ledger.to_metadata());
  of_checkpoint_ = of_model_;
  of_checkpoint_["settings"] = settings_text(recipe.options);
  of_checkpoint_["samples"] = recipe.data.counts();
  of_checkpoint_["roles"] = roles_text(recipe.data.roles);
  of_checkpoint_["digest"] = recipe.data.digest();
}

void RunWriter::save(const Trainer& trainer, const Metrics& metrics, Metadata notes) const {
  notes.insert(of_checkpoint_.begin(), of_checkpoint_.end());
  notes.merge(metrics.to_notes());
  trainer.save_checkpoint(folder_.path(RunFolder::checkpoint), std::move(notes));
  folder_.take_over({adapter_config, adapter_weights});
  const KeptModels& models = trainer.models();
  if (models.best || trainer.has_learnt()) {
    ferry::save(models.best ? *models.best : models.candidate(), folder_.path(RunFolder::model),
                of_model_);
  } else {
    folder_.remove(RunFolder::model);  // An overwritten run's.
  }
  folder_.write(RunFolder::metrics, metrics.csv());
  if (metrics.count() == 0) folder_.remove(RunFolder::report);  // Likewise.
}

void RunWriter::report(const RunSummary& run, const Chain& model, const Verdicts& verdicts) const {
  const TrainRunOptions& options = recipe_.options;
  const RunData& data = recipe_.data;
  double seconds = 0;
  for (const RunEpoch& epoch : run.epochs) seconds += epoch.seconds;
  const std::string training = fmt::format(
      "{} at {}, {}, weight decay {:.3g}, batch {}, {}, seed {}", options.optimiser, *options.lr,
      options.schedule, *options.weight_decay, options.batch, options.dtype, *options.seed);
  Report report = {
      .title = options.model + " on " + (options.data.empty() ? "Fashion-MNIST" : options.data),
      .facts = {{"Samples", data.counts()},
                {"Input", to_string(data.preprocessing.shape)},
                {"Parameters", std::to_string(parameter_count(model))},
                {"Training", training},
                {"Device", run.device.description()},
                {"Time", fmt::format("{:.1f} s", seconds)}},
      .run = run,
      .verdicts = verdicts,
      .name_of = [&](int64_t sample) { return obs_name(data.test, sample); }};
  if (data.preprocessing.kind == InputKind::images) {
    report.picture_of = [&](int64_t sample) { return test_picture(data, sample); };
  }
  folder_.write(RunFolder::report, to_html(report));
}

}  // namespace ferry::runs
