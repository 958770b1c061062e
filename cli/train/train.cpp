#include "train.hpp"

#include <cmath>
#include <csignal>
#include <future>

#include "../output.hpp"
#include "../training.hpp"
#include "base/format.hpp"
#include "columns.hpp"
#include "run_files.hpp"
#include "settings.hpp"

namespace ferry::cli {
namespace {

/// Reading the pictures for a report can take longer than a short epoch.
constexpr double seconds_between_reports = 10;

/// Nothing if the run is to get a numbered folder, whose name waits for the choice of a network.
std::unique_ptr<RunFolder> chosen_folder(const TrainOptions& options) {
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

/// There is nothing to save yet and reading may take long, so a signal ends the process at once.
Recipe wait_for(std::future<Recipe>& reading, const Crew& crew) {
  while (reading.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout) {
    if (crew.own_signal() != 0) std::_Exit(128 + crew.own_signal());
  }
  return reading.get();
}

/// Ranks that differ would wait for each other for ever, or learn from the wrong samples.
void require_one_recipe(const Crew& crew, const Recipe& recipe) {
  const OpenedData& data = recipe.data;
  crew.require_same(
      fmt::format("{} {} {} {}", num_obs(data.train), num_obs(data.test), data.preprocessing.shape,
                  fmt::join(data.preprocessing.classes, "/")),
      "their data");
  TrainOptions options = recipe.options;
  options.data = options.test = options.weights = "";
  crew.require_same(settings_text(options), "their options");
}

/// Takes a recipe through its epochs, and tells the user about it.
class Run {
 public:
  /// Only the leader has a folder.
  Run(const Chain& model, const Recipe& recipe, const Device& device, const Crew& crew,
      const RunFolder* folder)
      : recipe_(recipe),
        options_(recipe.options),
        device_(device),
        crew_(crew),
        folder_(folder),
        trainer_(model, recipe, device, crew),
        metrics_(recipe.data.preprocessing.classes) {}

  void resume(const EarlierRun& earlier) {
    trainer_.load_checkpoint(earlier.checkpoint);
    metrics_ = Metrics(recipe_.data.preprocessing.classes, earlier.metrics);
    if (!crew_.is_leader()) return;
    fmt::print(stderr, "Resuming {}, which has finished {} of {} epochs\n", folder_->folder(),
               metrics_.epochs(), options_.epochs);
  }

  void save() const {
    if (!crew_.is_leader()) return;
    save_run(*folder_, recipe_, trainer_, metrics_);
    if (metrics_.epochs() == 0) folder_->remove(RunFolder::report);  // An overwritten run's.
  }

  /// Gives false if it was stopped. Either way the run is saved.
  bool train() {
    introduce();
    bool is_going = metrics_.epochs() < options_.epochs || mend_files();
    while (is_going && metrics_.epochs() < options_.epochs) is_going = run_epoch();
    if (!crew_.is_leader()) return is_going;
    if (unreported_) report();
    if (trainer_.has_learnt()) say("Saved " + folder_->path(RunFolder::model));
    if (folder_->has(RunFolder::report)) say("Wrote " + folder_->path(RunFolder::report));
    if (options_.json) print_json(result(is_going));
    return is_going;
  }

 private:
  bool run_epoch() {
    const std::string title = fmt::format("epoch {}/{}", metrics_.epochs() + 1, options_.epochs);
    std::optional<Verdicts> verdicts;
    if (trainer_.learn(metrics_.epochs(), title)) verdicts = trainer_.test(title);

    // A run that has diverged must not replace its last good checkpoint.
    const double loss = trainer_.loss();
    if (verdicts && !std::isfinite(mean_loss(*verdicts))) throw diverged("The test loss is");
    if (verdicts) {
      metrics_.add(loss, *verdicts, trainer_.seconds());
      trainer_.begin_epoch();
    }
    save();
    if (!verdicts) return false;

    unreported_ = std::move(verdicts);
    if (metrics_.epochs() == 1 || since_report_.seconds() > seconds_between_reports) report();
    say(title + "  " + metrics_.summary());
    trainer_.begin_epoch();
    return true;
  }

  /// A finished run may have been killed between its last checkpoint and its other files.
  bool mend_files() {
    save();
    unreported_ = trainer_.test("finished");
    return unreported_.has_value();
  }

  void report() {
    if (crew_.is_leader()) save_report(*folder_, recipe_, trainer_, metrics_, *unreported_);
    unreported_.reset();
    since_report_ = {};
  }

  void introduce() const {
    const Ranks& ranks = crew_.ranks();
    const std::string transport = ranks.transport(device_);
    if (!crew_.is_leader()) return;
    if (ranks.count() > 1)
      fmt::print(stderr, "Sharing each batch among {} ranks, over {}\n", ranks.count(), transport);
    const OpenedData& data = recipe_.data;
    fmt::print(stderr, "{}", column_listing(data.preprocessing));
    const size_t classes = data.preprocessing.classes.size();
    fmt::print(stderr, "Training {} in {} on {} ({}): {} samples of {}, {} for testing, {}\n",
               options_.model, options_.dtype, device_.name(), device_.description(),
               num_obs(data.train), data.preprocessing.shape, num_obs(data.test),
               classes > 0 ? fmt::format("{} classes", classes) : "regression");
  }

  /// With --json these lines are progress; without it they are the result.
  void say(const std::string& line) const {
    if (!crew_.is_leader()) return;
    std::FILE* stream = options_.json ? stderr : stdout;
    fmt::print(stream, "{}\n", line);
    std::fflush(stream);
  }

  Json result(bool is_finished) const {
    Json epochs = Json::array();
    for (int64_t epoch = 0; epoch < metrics_.epochs(); ++epoch) {
      Json figures = {{"loss", {}}, {"test_accuracy", {}}};
      for (const std::string& name : metrics_.names()) figures[name] = metrics_.at(epoch, name);
      epochs.push_back(std::move(figures));
    }
    const Preprocessing& preprocessing = recipe_.data.preprocessing;
    return {
        {"device", device_.name()},
        {"ranks", crew_.ranks().count()},
        {"model", options_.model},
        {"dtype", options_.dtype},
        {"task", preprocessing.task() == TaskKind::regression ? "regression" : "classification"},
        {"classes", preprocessing.classes},
        {"train_samples", num_obs(recipe_.data.train)},
        {"test_samples", num_obs(recipe_.data.test)},
        {"epochs", epochs},
        {"finished", is_finished},
        {"saved", trainer_.has_learnt() ? Json(folder_->path(RunFolder::model)) : Json()}};
  }

  const Recipe& recipe_;
  const TrainOptions& options_;
  Device device_;
  const Crew& crew_;
  const RunFolder* folder_;
  Trainer trainer_;
  Metrics metrics_;
  std::optional<Verdicts> unreported_;  ///< The last epoch's, until the report shows them.
  core::Stopwatch since_report_;
};

/// What the leader finds in its folder decides for all. `earlier` is set if there is a checkpoint.
TrainOptions resumed_options(const Crew& crew, const RunFolder* folder, const TrainOptions& given,
                             std::optional<EarlierRun>& earlier) {
  const std::string name = crew.leaders(folder != nullptr ? folder->folder() : "");
  const std::string started = crew.leaders(folder != nullptr ? started_settings(name) : "");
  if (started.empty()) {
    earlier.emplace(crew.leaders(folder != nullptr ? folder->path(RunFolder::checkpoint) : ""));
    return with_settings(given, earlier->settings, earlier->checkpoint);
  }
  if (crew.is_leader())
    fmt::print(stderr, "{} ended before its first checkpoint, so it starts again\n", name);
  return with_started_settings(given, started, name);
}

/// If a signal stops the run, the leader gets what to tell the user.
std::optional<Interrupted> train_with(const Crew& crew, const TrainOptions& given) {
  std::unique_ptr<RunFolder> folder = crew.is_leader() ? chosen_folder(given) : nullptr;
  std::optional<EarlierRun> earlier;
  const TrainOptions options =
      given.resume ? resumed_options(crew, folder.get(), given, earlier) : given;
  set_allow_tf32(options.dtype == "tf32");
  set_deterministic(options.deterministic);

  // Unpacking the data takes about as long as starting a GPU, which its first tensor does.
  std::future<Recipe> reading =
      std::async(std::launch::async, make_recipe, options,
                 earlier ? std::optional(earlier->blueprint) : std::nullopt);
  const Device device = chosen_device(options.device);
  (void)zeros({}).to(device);
  const Recipe recipe = wait_for(reading, crew);
  if (earlier) earlier->check_same_data(recipe);
  require_one_recipe(crew, recipe);

  seed(options.seed);
  Chain model = recipe.blueprint().make();
  if (crew.is_leader()) {
    if (!earlier && !options.weights.empty()) load_weights(model, recipe);
    if (!folder) {
      folder = RunFolder::numbered(recipe.options.model);
      folder->start(settings_text(recipe.options));
    }
  }

  Run run(model, recipe, device, crew, folder.get());
  if (earlier) run.resume(*earlier);
  // Once a rank is lost the others cannot finish their step, and so cannot save.
  if (!earlier && crew.ranks().count() > 1) run.save();
  if (run.train()) return {};
  const int signal = crew.stop_signal();
  if (!crew.is_leader()) return {};
  return Interrupted(signal,
                     fmt::format("Stopped by {}. To go on: ferry train --resume --out {}",
                                 signal == SIGINT ? "SIGINT" : "SIGTERM", folder->folder()));
}

}  // namespace

void train(const TrainOptions& options) {
  std::optional<Interrupted> stopped;
  {
    // An exception that passes it ends the job as a failure, which an agreed stop is not.
    const Crew crew;
    try {
      stopped = train_with(crew, options);
    } catch (const Error& error) {
      if (crew.ranks().count() == 1) throw;
      throw Error(fmt::format("rank {}: {}", crew.ranks().rank(), error.what()));
    }
  }
  if (stopped) throw Interrupted(*stopped);
}

}  // namespace ferry::cli
