#include "train.hpp"

#include <cmath>
#include <csignal>
#include <future>

#include "../output.hpp"
#include "../training.hpp"
#include "base/format.hpp"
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
    const std::string folder = options.out.empty() ? RunFolder::latest(options.model) : options.out;
    return std::make_unique<RunFolder>(folder, resume);
  }
  if (options.out.empty()) return nullptr;
  return std::make_unique<RunFolder>(options.out, options.overwrite ? overwrite : refuse);
}

/// There is nothing to save yet and reading may take long, so a signal ends the process at once.
Recipe wait_for(std::future<Recipe>& reading, const StopSignals& stop) {
  while (reading.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout) {
    if (stop.received() != 0) std::_Exit(128 + stop.received());
  }
  return reading.get();
}

/// Takes a recipe through its epochs, and tells the user about it.
class Run {
 public:
  Run(const Chain& model, const Recipe& recipe, const Device& device, const RunFolder& folder)
      : recipe_(recipe),
        options_(recipe.options),
        device_(device),
        folder_(folder),
        trainer_(model, recipe, device),
        metrics_(recipe.data.preprocessing.classes) {}

  void resume(const EarlierRun& earlier) {
    trainer_.load_checkpoint(earlier.checkpoint);
    metrics_ = Metrics(recipe_.data.preprocessing.classes, earlier.metrics);
    fmt::print(stderr, "Resuming {}, which has finished {} of {} epochs\n", folder_.folder(),
               metrics_.epochs(), options_.epochs);
  }

  /// Gives false if it was stopped. Either way the run is saved.
  bool train(const StopSignals& stop) {
    introduce();
    bool is_going = metrics_.epochs() < options_.epochs || mend_files(stop);
    while (is_going && metrics_.epochs() < options_.epochs) is_going = run_epoch(stop);
    if (unreported_) report();
    say("Saved " + folder_.path(RunFolder::model));
    if (folder_.has(RunFolder::report)) say("Wrote " + folder_.path(RunFolder::report));
    if (options_.json) print_json(result(is_going));
    return is_going;
  }

 private:
  bool run_epoch(const StopSignals& stop) {
    const std::string title = fmt::format("epoch {}/{}", metrics_.epochs() + 1, options_.epochs);
    std::optional<Verdicts> verdicts;
    if (trainer_.learn(metrics_.epochs(), title, stop)) verdicts = trainer_.test(title, stop);

    // A run that has diverged must not replace its last good checkpoint.
    const double loss = trainer_.loss();
    if (!verdicts || !std::isfinite(mean_loss(*verdicts))) trainer_.check_weights();
    if (verdicts) {
      metrics_.add(loss, *verdicts, trainer_.seconds());
      trainer_.begin_epoch();
    }
    save_run(folder_, recipe_, trainer_, metrics_);
    if (metrics_.epochs() == 0) folder_.remove(RunFolder::report);  // An overwritten run's.
    if (!verdicts) return false;

    unreported_ = std::move(verdicts);
    if (metrics_.epochs() == 1 || since_report_.seconds() > seconds_between_reports) report();
    say(title + "  " + metrics_.summary());
    trainer_.begin_epoch();
    return true;
  }

  /// A finished run may have been killed between its last checkpoint and its other files.
  bool mend_files(const StopSignals& stop) {
    save_run(folder_, recipe_, trainer_, metrics_);
    unreported_ = trainer_.test("finished", stop);
    return unreported_.has_value();
  }

  void report() {
    save_report(folder_, recipe_, trainer_, metrics_, *unreported_);
    unreported_.reset();
    since_report_ = {};
  }

  void introduce() const {
    const OpenedData& data = recipe_.data;
    const size_t classes = data.preprocessing.classes.size();
    fmt::print(stderr, "Training {} in {} on {} ({}): {} samples of {}, {} for testing, {}\n",
               options_.model, options_.dtype, device_.name(), device_.description(),
               num_obs(data.train), data.preprocessing.shape, num_obs(data.test),
               classes > 0 ? fmt::format("{} classes", classes) : "regression");
  }

  /// With --json these lines are progress; without it they are the result.
  void say(const std::string& line) const {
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
    return {{"device", device_.name()},
            {"model", options_.model},
            {"dtype", options_.dtype},
            {"task", preprocessing.task() == Task::regression ? "regression" : "classification"},
            {"classes", preprocessing.classes},
            {"train_samples", num_obs(recipe_.data.train)},
            {"test_samples", num_obs(recipe_.data.test)},
            {"epochs", epochs},
            {"finished", is_finished},
            {"saved", folder_.path(RunFolder::model)}};
  }

  const Recipe& recipe_;
  const TrainOptions& options_;
  Device device_;
  const RunFolder& folder_;
  Trainer trainer_;
  Metrics metrics_;
  std::optional<Verdicts> unreported_;  ///< The last epoch's, until the report shows them.
  core::Stopwatch since_report_;
};

}  // namespace

void train(const TrainOptions& given) {
  const StopSignals stop;
  std::unique_ptr<RunFolder> folder = chosen_folder(given);
  std::optional<EarlierRun> earlier;
  if (given.resume && folder->has(RunFolder::checkpoint)) {
    earlier.emplace(folder->path(RunFolder::checkpoint));
  } else if (given.resume) {
    fmt::print(stderr, "{} ended before its first checkpoint, so it starts again\n",
               folder->folder());
  }
  const TrainOptions options =
      earlier ? with_settings(given, earlier->settings, earlier->checkpoint) : given;
  set_allow_tf32(options.dtype == "tf32");
  set_deterministic(options.deterministic);

  // Unpacking the data takes about as long as starting a GPU, which its first tensor does.
  std::future<Recipe> reading =
      std::async(std::launch::async, make_recipe, options,
                 earlier ? std::optional(earlier->blueprint) : std::nullopt);
  const Device device = chosen_device(options.device);
  (void)zeros({}).to(device);
  const Recipe recipe = wait_for(reading, stop);
  if (earlier) earlier->check_same_data(recipe);

  seed(options.seed);
  Chain model = recipe.blueprint().make();
  if (!earlier && !options.weights.empty()) load_weights(model, recipe);
  if (!folder) folder = RunFolder::numbered(recipe.options.model);

  Run run(model, recipe, device, *folder);
  if (earlier) run.resume(*earlier);
  if (run.train(stop)) return;
  throw Interrupted(
      stop.received(),
      fmt::format("Stopped by {}. To go on: ferry train --resume --out {}",
                  stop.received() == SIGINT ? "SIGINT" : "SIGTERM", folder->folder()));
}

}  // namespace ferry::cli
