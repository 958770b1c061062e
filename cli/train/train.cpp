#include "train.hpp"

#include <cstdlib>

#include "../progress.hpp"
#include "../scores.hpp"
#include "base/format.hpp"
#include "columns.hpp"
#include "ferry/checkpoint.hpp"
#include "platform/environment.hpp"
#include "platform/process/signals.hpp"

namespace ferry::cli {
namespace {

void introduce(const RunSummary& run) {
  if (const TrainRunOptions& options = run.options; options.lora > 0) {
    return print_remark(
        fmt::format("Fine-tuning {} at rank {} in {} on {} ({}): {} samples, {} for testing",
                    options.model, options.lora, options.dtype, run.device.name(),
                    run.device.description(), run.train_samples, run.test_samples));
  }
  const Preprocessing& data = run.preprocessing;
  std::fputs(column_listing(data).c_str(), stderr);
  const std::string validating =
      run.validation_samples > 0 ? fmt::format(" ({} to validate)", run.validation_samples) : "";
  print_remark(fmt::format(
      "Training {} in {} on {} ({}): {} samples of {}{}, {} for testing, {}", run.options.model,
      run.options.dtype, run.device.name(), run.device.description(), run.train_samples, data.shape,
      validating, run.test_samples,
      data.classes.empty() ? "regression" : fmt::format("{} classes", data.classes.size())));
}

Json json_of(const RunSummary& run, int ranks) {
  const TaskKind task = run.preprocessing.task();
  Json epochs = Json::array();
  for (const RunEpoch& epoch : run.epochs) {
    Json figures = {{"loss", epoch.loss}, {"validation_error", epoch.validation_error}};
    add_score(figures, "test_", epoch.test, task);
    figures["seconds"] = epoch.seconds;
    epochs.push_back(std::move(figures));
  }
  Json result = {{"device", run.device.name()},
                 {"ranks", ranks},
                 {"model", run.options.model},
                 {"dtype", run.options.dtype},
                 {"task", task == TaskKind::regression ? "regression" : "classification"},
                 {"classes", run.preprocessing.classes},
                 {"train_samples", run.train_samples},
                 {"validation_samples", run.validation_samples},
                 {"test_samples", run.test_samples},
                 {"epochs", epochs},
                 {"finished", run.finished},
                 {"saved", run.saved.empty() ? Json() : Json(run.saved)},
                 {"best_epoch", run.best_epoch ? Json(*run.best_epoch) : Json()}};
  add_score(result, "test_", run.test, task);
  return result;
}

Json json_of_fine_tuning(const RunSummary& run, int ranks) {
  Json epochs = Json::array();
  for (const RunEpoch& epoch : run.epochs)
    epochs.push_back(
        {{"loss", epoch.loss}, {"test_loss", epoch.test.loss}, {"seconds", epoch.seconds}});
  return {
      {"device", run.device.name()},      {"ranks", ranks},
      {"model", run.options.model},       {"dtype", run.options.dtype},
      {"lora", run.options.lora},         {"train_samples", run.train_samples},
      {"test_samples", run.test_samples}, {"epochs", epochs},
      {"finished", run.finished},         {"saved", run.saved.empty() ? Json() : Json(run.saved)},
      {"test_loss", run.test.loss}};
}

/// What the user sees of a run, and the signals that stop it.
class Terminal {
 public:
  Terminal(const Ranks& ranks, bool json) : ranks_(ranks), json_(json) {}

  RunCallbacks callbacks() {
    return {.on_start = [this](const RunSummary& run) { start(run); },
            .on_batch = [this](const RunProgress& progress) { show(progress); },
            .on_epoch = [this](const RunSummary& run) { end_epoch(run); },
            .on_note = print_remark,
            .should_stop = [this] { return signal() != 0; },
            .on_fetch = fetch_bars()};
  }

  /// Until this is first asked there is nothing to save, and a signal ends the process at once.
  int signal() {
    if (!signals_) signals_.emplace();
    return signals_->received();
  }

  void end(const RunSummary& run) {
    bar_.reset();
    const std::string from = run.best_epoch == 0 ? "the first weights, which no epoch improved on"
                             : run.best_epoch    ? fmt::format("epoch {}", *run.best_epoch)
                                                 : "";
    if (!run.saved.empty()) say("Saved " + run.saved);
    const bool is_lora = run.options.lora > 0;
    if (run.test.samples > 0 && !is_lora) {
      say(fmt::format("Best by validation: {}, with test {}", from,
                      score_text(run.test, run.preprocessing.task())));
    }
    if (!run.report.empty()) say("Wrote " + run.report);
    if (json_) print_json((is_lora ? json_of_fine_tuning : json_of)(run, ranks_.count()));
  }

 private:
  void start(const RunSummary& run) {
    signal();
    epochs_ = run.options.epochs;
    if (ranks_.count() > 1) {
      print_remark(
          fmt::format("Sharing each batch among {} ranks, over {}", ranks_.count(), run.transport));
    }
    introduce(run);
  }

  void show(const RunProgress& progress) {
    if (progress.samples_done <= samples_done_ || progress.is_testing != is_testing_) bar_.reset();
    samples_done_ = progress.samples_done;
    is_testing_ = progress.is_testing;
    if (!bar_) bar_.emplace(title(progress.epoch), progress.samples, samples_done_);
    if (!bar_->is_due()) return;
    bar_->show(samples_done_,
               is_testing_ ? "testing" : fmt::format("loss {:.4f}", progress.loss()));
  }

  void end_epoch(const RunSummary& run) {
    bar_.reset();
    const RunEpoch& last = run.epochs.back();
    if (run.options.lora > 0) {
      return say(fmt::format("{}  loss {:.4f}  test loss {:.4f}  {:.1f} s",
                             title(std::ssize(run.epochs)), last.loss, last.test.loss,
                             last.seconds));
    }
    say(fmt::format("{}  loss {:.4f}  validation {:.4f}  test {}  {:.1f} s",
                    title(std::ssize(run.epochs)), last.loss, last.validation_error,
                    score_text(last.test, run.preprocessing.task()), last.seconds));
  }

  std::string title(int64_t epoch) const { return fmt::format("epoch {}/{}", epoch, epochs_); }

  /// With --json these lines are progress; without it they are the result.
  void say(const std::string& line) const { (json_ ? print_remark : print_line)(line); }

  const Ranks& ranks_;
  bool json_;
  std::optional<StopSignals> signals_;
  std::optional<Progress> bar_;
  int64_t epochs_ = 0, samples_done_ = 0;
  bool is_testing_ = false;
};

/// If a signal stops the run, rank 0 gets what to tell the user.
std::optional<Interrupted> train_with(const Ranks& ranks, const TrainCommand& command) {
  // The others' warnings would only repeat those of rank 0.
  if (ranks.rank() != 0) core::set_environment("FERRY_QUIET", "1");
  Terminal terminal(ranks, command.json);
  const RunSummary run = train_run(command.options, terminal.callbacks(), ranks);
  if (ranks.rank() == 0) terminal.end(run);
  if (run.finished) return {};
  const int signal = ranks.allreduce(Tensor({terminal.signal()}, {}), Combine::max).item<int>();
  if (ranks.rank() != 0) return {};
  const char* name = core::stop_signal_name(signal);
  return Interrupted(signal, fmt::format("Stopped by {}. To go on: ferry train --resume --out {}",
                                         name, run.options.out));
}

}  // namespace

void train(const TrainCommand& command) {
  // A reader that has gone, as `tee` has once its terminal closes, must not cost the run its work.
  core::survive_broken_pipes();
  std::optional<Interrupted> stopped;
  {
    // An exception that passes it ends the job as a failure, which an agreed stop is not.
    const Ranks ranks;
    try {
      stopped = train_with(ranks, command);
    } catch (const Error& error) {
      if (ranks.count() == 1) throw;
      throw Error(fmt::format("rank {}: {}", ranks.rank(), error.what()));
    }
  }
  if (stopped) throw Interrupted(*stopped);
}

}  // namespace ferry::cli
