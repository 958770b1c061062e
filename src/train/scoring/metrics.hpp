#pragma once

#include <string>
#include <vector>

#include "ferry/saving.hpp"
#include "train/scoring/evaluation.hpp"

namespace ferry::runs {

/// The figures of each finished epoch.
class Metrics {
 public:
  /// Without classes it is a regression's. `notes` is what `to_notes` gave before the run stopped.
  Metrics(const std::vector<std::string>& classes, int64_t test_samples, Metadata notes = {});

  void add(double loss, double validation_error, const Verdicts& test, double seconds);

  const std::vector<RunEpoch>& epochs() const { return epochs_; }
  int64_t count() const { return std::ssize(epochs_); }

  /// What metrics.csv holds.
  std::string csv() const { return header_ + rows_; }
  /// They hold every figure exactly.
  Metadata to_notes() const { return {{"metrics", rows_}, {"validation", validation_}}; }

 private:
  /// `row` is the cells of the table after the epoch's number.
  void append(const std::vector<double>& row, double validation_error);

  TaskKind task_;
  int64_t classes_listed_, test_samples_;
  std::vector<RunEpoch> epochs_;
  std::string header_, rows_, validation_;
};

}  // namespace ferry::runs
