#pragma once

// What a run keeps in its folder.

#include "train/run_folder.hpp"
#include "train/scoring/metrics.hpp"
#include "train/trainer.hpp"

namespace ferry::runs {

/// Those of a run that began in the folder and has no checkpoint yet. Empty if there is none.
std::string started_settings(const std::string& folder);

std::string checkpoint_settings(const std::string& checkpoint);

/// The NAME of runs/NAME-N. Empty if the options do not tell.
std::string name_of_runs(const TrainRunOptions& options);
/// Of the runs in runs/ that differ from the fewest of the given options, the latest.
std::string folder_to_resume(const TrainRunOptions& given);

/// Writes a run's files.
class RunWriter {
 public:
  RunWriter(const RunFolder& folder, const Recipe& recipe);

  /// Writes the checkpoint first, so that the other two can always be made again from it: the model
  /// and metrics.csv. The model is the best, or the latest if none has been validated. `notes` go
  /// into the first.
  void save(const Trainer& trainer, const Metrics& metrics, Metadata notes) const;
  /// `verdicts` are on the saved model.
  void report(const RunSummary& run, const Chain& model, const Verdicts& verdicts) const;

 private:
  const RunFolder& folder_;
  const Recipe& recipe_;
  Metadata of_model_, of_checkpoint_;
};

}  // namespace ferry::runs
