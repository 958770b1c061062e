#include "run_files.hpp"

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "base/files.hpp"
#include "base/format.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/inspection.hpp"
#include "ferry/parameters.hpp"
#include "report.hpp"
#include "settings.hpp"
#include "table_digest.hpp"

namespace ferry::cli {
namespace {

std::string sample_counts(const OpenedData& data) {
  return fmt::format("{} for training, {} for testing", num_obs(data.train), num_obs(data.test));
}

/// As it was before it was normalised.
Tensor test_picture(const OpenedData& data, int64_t sample) {
  Tensor x = get_obs(data.test, sample).x;
  const Preprocessing& done = data.preprocessing;
  if (done.mean.empty()) return x;
  const Shape by_channel = {done.mean.size(), 1, 1};
  return f32(x * Tensor(done.deviation, by_channel) + Tensor(done.mean, by_channel));
}

std::string settings_in(const std::filesystem::path& folder) {
  const std::string started = started_settings(folder);
  return started.empty() ? EarlierRun(folder / RunFolder::checkpoint).settings : started;
}

}  // namespace

std::string started_settings(const std::string& folder) {
  const std::filesystem::path path = std::filesystem::path(folder) / RunFolder::started;
  if (!std::filesystem::exists(path)) return "";
  const core::InputFile file(path);
  return file.start(file.size());
}

std::string folder_to_resume(const TrainOptions& given) {
  std::string best;
  int fewest = 0;
  for (const std::string& folder : RunFolder::latest_first(given.model)) {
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

EarlierRun::EarlierRun(std::string path) : checkpoint(std::move(path)) {
  Metadata notes = read_checkpoint_notes(checkpoint);
  const std::optional<models::Blueprint> found = models::Blueprint::from(notes, checkpoint);
  if (!found) throw FileError(checkpoint + " is a checkpoint, but ferry train did not write it.");
  blueprint = *found;
  settings = notes["settings"];
  samples = notes["samples"];
  digest = notes["digest"];
  metrics = notes["metrics"];
}

void EarlierRun::check_same_data(const Recipe& recipe) const {
  // Through its text, as the saved one has been.
  Preprocessing now = parse_preprocessing(to_string(recipe.data.preprocessing));
  const Preprocessing& then = blueprint.preprocessing;
  if (then.value_range.empty()) now.value_range = {};  // It need not have been saved.
  std::string difference;
  if (sample_counts(recipe.data) != samples) {
    difference = fmt::format("its samples were {}, and now there are {}", samples,
                             sample_counts(recipe.data));
  } else if (now.classes != then.classes) {
    difference = "the classes differ";
  } else if (now.shape != then.shape) {
    difference = fmt::format("its samples were {}, and these are {}", then.shape, now.shape);
  } else if (now.kind == InputKind::table && then.kind == InputKind::table) {
    if (digest.empty() ? is_standardised(recipe.data) : digest == recipe.digest) return;
    difference = "the rows or their order differ";
  } else if (now != then) {
    difference = "the columns or their values differ";
  } else {
    return;
  }
  throw Error(fmt::format(
      "{} is from a run on other data: {}. To go on with this data, start another run from its "
      "model with --weights.",
      checkpoint, difference));
}

void save_run(const RunFolder& folder, const Recipe& recipe, const Trainer& trainer,
              const Metrics& metrics) {
  const Metadata blueprint = recipe.blueprint().to_metadata();
  Metadata notes = blueprint;
  notes["settings"] = settings_text(recipe.options);
  notes["samples"] = sample_counts(recipe.data);
  if (!recipe.digest.empty()) notes["digest"] = recipe.digest;
  notes["metrics"] = metrics.rows();
  trainer.save_checkpoint(folder.path(RunFolder::checkpoint), notes);
  folder.remove(RunFolder::started);
  if (trainer.has_learnt()) {
    save(trainer.model(), folder.path(RunFolder::model), blueprint);
  } else {
    folder.remove(RunFolder::model);  // An overwritten run's.
  }
  folder.write(RunFolder::metrics, metrics.csv());
}

void save_report(const RunFolder& folder, const Recipe& recipe, const Trainer& trainer,
                 const Metrics& metrics, const Verdicts& verdicts) {
  const TrainOptions& options = recipe.options;
  const OpenedData& data = recipe.data;
  const std::vector<double> seconds = metrics.column("seconds");
  Report report = {
      .title = options.model + " on " + (options.data.empty() ? "Fashion-MNIST" : options.data),
      .facts = {{"Samples", sample_counts(data)},
                {"Input", to_string(data.preprocessing.shape)},
                {"Parameters", std::to_string(parameter_count(trainer.model()))},
                {"Training", fmt::format("Adam at {}, batch {}, {}, seed {}", options.lr,
                                         options.batch, options.dtype, options.seed)},
                {"Device", get_device(trainer.model()).description()},
                {"Time", fmt::format("{:.1f} s", std::reduce(seconds.begin(), seconds.end()))}},
      .metrics = metrics,
      .classes = data.preprocessing.classes,
      .verdicts = verdicts,
      .name_of = [&](int64_t sample) { return obs_name(data.test, sample); }};
  if (data.preprocessing.kind == InputKind::images) {
    report.picture_of = [&](int64_t sample) { return test_picture(data, sample); };
  }
  folder.write(RunFolder::report, to_html(report));
}

}  // namespace ferry::cli
