#pragma once

// How a model did on the test set.

#include <cstdint>
#include <vector>

#include "ferry/runs.hpp"

namespace ferry::runs {

/// What became of one sample; in a regression, of one of its outputs.
struct Verdict {
  int64_t sample, output;
  double truth, guess;  ///< Indices of classes, or numbers in the units of the files.
  double probability;   ///< Of the guess, for a classifier.
  double loss;
  /// The loss, or a classifier's Brier score. That is bounded, so a few confident mistakes do not
  /// outweigh a model's getting more samples right.
  double error;
};

/// In the order of the samples.
using Verdicts = std::vector<Verdict>;

/// Appends the verdicts on the model's outputs for the next batch. Both tensors are on the CPU.
void judge(const Tensor& outputs, const Tensor& y, const Preprocessing& preprocessing,
           Verdicts& verdicts);

RunScore score_of(const Verdicts& verdicts, TaskKind task);
double mean_error(const Verdicts& verdicts);
double accuracy(const Verdicts& verdicts);
/// NaN for a class without samples.
std::vector<double> accuracy_by_class(const Verdicts& verdicts, int64_t classes);
double root_mean_squared_error(const Verdicts& verdicts);
/// The share of the truths' variance that the guesses explain, averaged over the outputs. NaN if
/// there is none to explain.
double r_squared(const Verdicts& verdicts);
/// The wrong guesses with the greatest losses, the worst first.
Verdicts worst_mistakes(const Verdicts& verdicts, int64_t most);

}  // namespace ferry::runs
