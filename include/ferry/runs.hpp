#pragma once

// What `ferry train` and `ferry evaluate` do, for a program. docs/command.md has the details.

#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ferry/data_files.hpp"
#include "ferry/distributed.hpp"
#include "ferry/export.hpp"
#include "ferry/hub.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// The command's options, under the same names and with the same words. One that is left empty or 0
/// is decided by the data, or by the run that is resumed.
struct TrainRunOptions {
  std::string data = {}, test = {}, label = {};
  std::vector<std::string> ignore = {}, keep = {};
  std::string decimal = {}, dates = {}, task = {};
  int64_t size = 0;
  std::vector<std::string> augment = {};

  std::string model = {};
  std::vector<int64_t> hidden = {};  ///< {0} is a linear model.
  std::string weights = {};

  int64_t epochs = 0, batch = 0;
  std::string optimiser = {};
  std::optional<double> lr = {}, weight_decay = {};
  std::string schedule = {};
  std::optional<bool> average = {}, validation = {};  ///< False for --no-average, --no-validation.
  std::string dtype = {};
  std::optional<uint64_t> seed = {};
  std::optional<bool> deterministic = {};

  std::string device = "auto";
  std::string out = {};
  bool overwrite = false, resume = false;

  /// Unless it is 0, `model` is a language model, and is fine-tuned with updates of this rank.
  int64_t lora = 0;
  std::string quantize = {};
};

/// How a model did on some samples. A figure that does not apply is NaN.
struct RunScore {
  int64_t samples = 0;
  double loss = NAN;
  double accuracy = NAN;        ///< From 0 to 1.
  double rmse = NAN, r2 = NAN;  ///< The first is in the targets' own units.
};

struct RunEpoch {
  double loss = NAN;              ///< The mean over its training batches.
  double validation_error = NAN;  ///< A classifier's Brier score, or a regression's loss.
  RunScore test = {};
  double seconds = 0;
};

/// A run, as far as it has got.
struct RunSummary {
  TrainRunOptions options = {};  ///< As they were decided. `out` is the run's folder.
  Device device = {};
  std::string transport = {};  ///< Between the ranks, as `Ranks::transport` names it.
  Preprocessing preprocessing = {};
  /// The first counts all but the test samples, and so includes the second.
  int64_t train_samples = 0, validation_samples = 0, test_samples = 0;
  std::vector<RunEpoch> epochs = {};
  /// The epoch whose model is saved, counted from 1. It is 0 if none has improved on `weights`, and
  /// unset if no model has been validated yet.
  std::optional<int64_t> best_epoch = {};
  RunScore test = {};  ///< The saved model's.
  /// The paths of the model and the report. Empty until they are written.
  std::string saved = {}, report = {};
  bool finished = false;
};

struct RunProgress {
  int64_t epoch = 0;  ///< From 1.
  bool is_testing = false;
  int64_t samples_done = 0, samples = 0;
  /// The mean over the epoch's training batches so far. It waits for the device.
  std::function<double()> loss = {};
};

/// All are optional. Only `should_stop` is called on ranks other than 0.
struct RunCallbacks {
  std::function<void(const RunSummary&)> on_start = {};  ///< Once the data and weights are checked.
  std::function<void(const RunProgress&)> on_batch = {};
  std::function<void(const RunSummary&)> on_epoch = {};  ///< Once it is saved.
  /// For remarks, as that a run is resumed. Without it they are warnings.
  std::function<void(const std::string&)> on_note = {};
  /// Asked after each batch. If it is true on any rank, the run is saved and returns unfinished.
  std::function<bool()> should_stop = {};
  std::function<void(const FetchProgress&)> on_fetch = {};  ///< As a language model is fetched.
};

/// Trains a ready network on files, and keeps the run in a folder from which `Predictor` takes its
/// best model. It calls `seed`. Under a launcher every rank calls it, and rank 0 saves.
RunSummary train_run(const TrainRunOptions& options, const RunCallbacks& callbacks = {},
                     const Ranks& ranks = Ranks());

struct EvaluateRunOptions {
  std::string label = {};  ///< By default the column that the run was trained on.
  std::string decimal = {}, dates = {};
  int64_t batch = 64;
  std::string device = "auto";
};

struct RunEvaluation {
  RunScore all = {};
  /// On the samples that the model was not trained on or chosen by. Unset if it does not say which
  /// those are, as a model of release 0.1 does not.
  std::optional<RunScore> unseen = {};
  TaskKind task = TaskKind::classification;
  Device device = {};
};

/// Scores a run's folder, or its model.safetensors, on labelled data of any kind that `open_data`
/// takes. Of data that has a test set, it takes that. A class that the model lacks counts as wrong.
RunEvaluation evaluate_run(const std::string& run, const std::string& data,
                           const EvaluateRunOptions& options = {});

}  // namespace ferry
FERRY_EXPORT_END
