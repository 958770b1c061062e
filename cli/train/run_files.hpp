#pragma once

// What a run keeps in its folder.

#include <optional>

#include "metrics.hpp"
#include "run_folder.hpp"
#include "trainer.hpp"

namespace ferry::cli {

/// What a checkpoint says of the run that wrote it.
struct EarlierRun {
  explicit EarlierRun(std::string checkpoint);

  /// Throws unless the recipe's data is what the run was trained on, as far as can be told.
  void check_same_data(const Recipe& recipe) const;

  std::string checkpoint;
  std::string settings, samples, digest, metrics;
  models::Blueprint blueprint;
};

/// Those of a run that began in the folder and has no checkpoint yet. Empty if there is none.
std::string started_settings(const std::string& folder);

/// Of the runs in runs/ that differ from the fewest of the given options, the latest.
std::string folder_to_resume(const TrainOptions& given);

/// Writes the checkpoint first, so that the other two can always be made again from it: the model
/// and metrics.csv. There is no model until the run has taken a step.
void save_run(const RunFolder& folder, const Recipe& recipe, const Trainer& trainer,
              const Metrics& metrics);

void save_report(const RunFolder& folder, const Recipe& recipe, const Trainer& trainer,
                 const Metrics& metrics, const Verdicts& verdicts);

}  // namespace ferry::cli
