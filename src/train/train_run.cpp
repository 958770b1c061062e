#include <future>

#include "base/format.hpp"
#include "descriptions/training.hpp"
#include "ferry/random.hpp"
#include "ferry/settings.hpp"
#include "tensor/data.hpp"
#include "train/lora/fine_tuning.hpp"
#include "train/run.hpp"
#include "train/settings.hpp"

namespace ferry::runs {
namespace {

/// Nothing if the run is to get a numbered folder, whose name waits for the choice of a network.
std::unique_ptr<RunFolder> chosen_folder(const TrainRunOptions& options) {
  using enum RunFolder::Earlier;
  if (options.resume) {
    const std::string folder = options.out.empty() ? folder_to_resume(options) : options.out;
    return std::make_unique<RunFolder>(folder, resume);
  }
  if (options.out.empty()) return nullptr;
  auto folder = std::make_unique<RunFolder>(options.out, options.overwrite ? overwrite : refuse);
  folder->start(settings_text(options));
  return folder;
}

/// Ranks that differ would wait for each other for ever, or learn from the wrong samples.
void require_one_recipe(const Crew& crew, const Recipe& recipe) {
  const RunData& data = recipe.data;
  crew.require_same(
      fmt::format("{} {} {} {}", data.counts(), data.digest(), data.preprocessing.shape,
                  fmt::join(data.preprocessing.classes, "/")),
      "their data");
  TrainRunOptions options = recipe.options;
  options.data = options.test = options.weights = "";
  crew.require_same(settings_text(options), "their options");
  crew.require_same(fmt::to_string(hash_bytes(roles_text(data.roles))), "their --weights");
}

/// What the leader finds in its folder decides for all. `checkpoint` is set if there is one.
TrainRunOptions resumed_options(const Crew& crew, const RunFolder* folder,
                                const TrainRunOptions& given, std::string& checkpoint) {
  const std::string name = crew.leaders(folder != nullptr ? folder->folder() : "");
  const std::string started = crew.leaders(folder != nullptr ? started_settings(name) : "");
  if (started.empty()) {
    checkpoint = crew.leaders(folder != nullptr ? folder->path(RunFolder::checkpoint) : "");
    return with_settings(given, checkpoint_settings(checkpoint), checkpoint);
  }
  crew.note(name + " ended before its first checkpoint, so it starts again");
  return with_started_settings(given, started, name);
}

/// The process's settings follow the run's while this lasts.
class RunSettings {
 public:
  explicit RunSettings(const TrainRunOptions& options) : before_(current_demands()) {
    set_allow_tf32(options.dtype == "tf32");
    set_deterministic(options.deterministic.value_or(before_.deterministic));
  }
  RunSettings(const RunSettings&) = delete;
  RunSettings& operator=(const RunSettings&) = delete;
  ~RunSettings() {
    set_allow_tf32(before_.allow_tf32);
    set_deterministic(before_.deterministic);
  }

 private:
  core::Demands before_;
};

RunSummary train_with(const Crew& crew, TrainRunOptions given) {
  check_options(given);
  given.weights = RunFolder::model_at(given.weights);
  std::unique_ptr<RunFolder> folder = crew.is_leader() ? chosen_folder(given) : nullptr;
  std::string checkpoint;
  const TrainRunOptions options =
      given.resume ? resumed_options(crew, folder.get(), given, checkpoint) : given;
  check_options(options);
  const RunSettings settings(options);
  if (options.lora > 0) return fine_tune(options, checkpoint, crew, folder);
  std::optional<EarlierRun> earlier;
  if (!checkpoint.empty()) earlier.emplace(checkpoint);

  // Unpacking the data takes about as long as starting a GPU, which its first tensor does.
  std::future<Recipe> reading =
      std::async(std::launch::async, make_recipe, options, earlier ? &*earlier : nullptr);
  const Device device = chosen_device(options.device);
  (void)zeros({}).to(device);
  const Recipe recipe = reading.get();
  require_one_recipe(crew, recipe);

  seed(recipe.options.seed.value());
  Chain model = recipe.blueprint().make();
  const bool is_trained = !earlier && !options.weights.empty() &&
                          load_weights(model, recipe, crew, !options.model.empty());
  if (crew.is_leader() && !folder) {
    folder = RunFolder::numbered(recipe.options.model);
    folder->start(settings_text(recipe.options));
  }

  Run run(model, recipe, device, crew, folder.get());
  if (earlier) run.resume(*earlier);
  if (is_trained) run.start_from_trained_weights();
  // Once a rank is lost the others cannot finish their step, and so cannot save.
  if (!earlier && crew.ranks().count() > 1) run.save();
  return run.train();
}

}  // namespace
}  // namespace ferry::runs

namespace ferry {

RunSummary train_run(const TrainRunOptions& options, const RunCallbacks& callbacks,
                     const Ranks& ranks) {
  return runs::train_with({ranks, callbacks}, options);
}

}  // namespace ferry
