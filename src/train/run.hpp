#pragma once

#include "train/run_files.hpp"
#include "train/scoring/tester.hpp"

namespace ferry::runs {

/// Takes a recipe through its epochs, and keeps the model with the least validation error.
class Run {
 public:
  /// Only the leader has a folder.
  Run(const Chain& model, const Recipe& recipe, const Device& device, const Crew& crew,
      const RunFolder* folder);

  void resume(const EarlierRun& earlier);
  /// Makes the weights as they are now the ones to beat.
  void start_from_trained_weights();
  void save();
  /// Finished or stopped, the run is saved.
  RunSummary train();

 private:
  // These two give false if they were stopped.
  bool run_epoch();
  bool test_best();
  void keep_candidate(int64_t epoch, double error);
  std::optional<Verdicts> test(const Tester& tester, const Dataset& samples) const;
  void report();

  const Recipe& recipe_;
  const Crew& crew_;
  const RunFolder* folder_;
  std::optional<RunWriter> writer_;
  Trainer trainer_;
  Tester tester_;  ///< Of the candidate.
  Metrics metrics_;
  RunSummary summary_;
  double best_error_ = INFINITY;
  std::optional<Verdicts> best_verdicts_;  ///< Unset until this process has tested that model.
  bool is_reported_ = false;
  core::Stopwatch since_report_;
};

}  // namespace ferry::runs
