#include <algorithm>

#include "base/faults.hpp"
#include "base/format.hpp"
#include "data/files/labelled_files.hpp"
#include "descriptions/training.hpp"
#include "ferry/predictor.hpp"
#include "platform/environment.hpp"
#include "train/run_folder.hpp"
#include "train/scoring/tester.hpp"
#include "train/settings.hpp"
#include "train/split/roles.hpp"

namespace ferry {
namespace {

using runs::Role;
using runs::Verdict;
using runs::Verdicts;

void require_finite(const Verdicts& verdicts, const Dataset& samples) {
  std::vector<std::string> faults;
  int64_t last = -1;
  for (const Verdict& verdict : verdicts) {
    if (std::isfinite(verdict.guess) || std::exchange(last, verdict.sample) == verdict.sample)
      continue;
    faults.push_back(
        fmt::format("The model's output for {} is not finite.", obs_name(samples, verdict.sample)));
  }
  if (!faults.empty()) throw core::all_faults(faults, "samples have no prediction");
}

/// Those on the samples that may be tested, numbered anew.
Verdicts on_unseen(const Verdicts& verdicts, const std::vector<Role>& roles) {
  Verdicts unseen;
  int64_t sample = -1;
  for (const Verdict& verdict : verdicts) {
    if (roles[verdict.sample] != Role::tested) continue;
    if (verdict.output == 0) ++sample;
    unseen.push_back(verdict);
    unseen.back().sample = sample;
  }
  return unseen;
}

}  // namespace

RunEvaluation evaluate_run(const std::string& run, const std::string& data,
                           const EvaluateRunOptions& options) {
  runs::check_options({.decimal = options.decimal, .dates = options.dates});
  const Device device = runs::chosen_device(options.device);
  const Predictor trained(run, device);
  DataOptions reading = {.label = options.label};
  if (!options.decimal.empty()) reading.decimal = options.decimal[0];
  if (!options.dates.empty()) reading.day_first = options.dates == "day-first";
  const TestFiles files = open_test_files(data, trained.preprocessing(), reading);

  const Verdicts verdicts =
      runs::Tester(trained.model(), files.preprocessing, options.batch)(files.samples);
  require_finite(verdicts, files.samples);
  const TaskKind task = files.preprocessing.task();
  RunEvaluation result = {.all = runs::score_of(verdicts, task), .task = task, .device = device};

  const std::string model = runs::RunFolder::model_at(run);
  const auto ledger = runs::Ledger::from(read_safetensors_metadata(model), model);
  if (!ledger || ledger->cutoff == 0) return result;
  const std::vector<Role> roles = runs::assign_roles(
      runs::mark_samples(nullptr, &files.part, files.preprocessing), *ledger, {});
  result.unseen = runs::score_of(on_unseen(verdicts, roles), task);
  if (const int64_t seen = result.all.samples - result.unseen->samples; seen > 0) {
    core::warn_once(fmt::format(
        "the model was trained on, or chosen by, {} of the {} samples in {}. Only its score on the "
        "others says how it does on new data.",
        seen, result.all.samples, files.part.source));
  }
  return result;
}

}  // namespace ferry
