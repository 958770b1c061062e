#include "train/scoring/evaluation.hpp"

#include <algorithm>
#include <cmath>

#include "ferry/activations.hpp"
#include "ferry/elementwise.hpp"

namespace ferry::runs {
namespace {

void judge_classes(const Tensor& logits, const Tensor& labels, Verdicts& verdicts) {
  const std::vector<double> logs = log_softmax(logits).to_vector<double>();
  const int64_t classes = logits.size(1);
  auto row = logs.begin();
  for (const int64_t truth : labels.to_vector<int64_t>()) {
    const auto guess = std::max_element(row, row + classes);
    // A class that the model lacks has a probability of 0.
    const double log_of_truth = truth < classes ? row[truth] : -INFINITY;
    double brier = 1 - 2 * std::exp(log_of_truth);
    for (int64_t i = 0; i < classes; ++i) brier += std::exp(2 * row[i]);
    const bool is_number = !std::isnan(brier);
    verdicts.push_back({std::ssize(verdicts), 0, static_cast<double>(truth),
                        is_number ? static_cast<double>(guess - row) : NAN, std::exp(*guess),
                        -log_of_truth, brier});
    row += classes;
  }
}

void judge_numbers(const Tensor& outputs, const Tensor& y, const Preprocessing& preprocessing,
                   Verdicts& verdicts) {
  const auto truth = original_targets(y, preprocessing).to_vector<double>();
  const auto guess = original_targets(outputs, preprocessing).to_vector<double>();
  const auto loss = square(outputs - y).to_vector<double>();
  for (size_t i = 0; i < truth.size(); ++i) {
    const int64_t index = std::ssize(verdicts), each = y.size(1);
    verdicts.push_back({index / each, index % each, truth[i], guess[i], NAN, loss[i], loss[i]});
  }
}

double squared_error(const Verdict& verdict) { return std::pow(verdict.guess - verdict.truth, 2); }

double mean_of(const Verdicts& verdicts, double Verdict::*figure) {
  double total = 0;
  for (const Verdict& verdict : verdicts) total += verdict.*figure;
  return total / std::ssize(verdicts);
}

}  // namespace

void judge(const Tensor& outputs, const Tensor& y, const Preprocessing& preprocessing,
           Verdicts& verdicts) {
  if (preprocessing.task() == TaskKind::regression) {
    judge_numbers(outputs, y, preprocessing, verdicts);
  } else {
    judge_classes(outputs, y, verdicts);
  }
}

RunScore score_of(const Verdicts& verdicts, TaskKind task) {
  if (verdicts.empty()) return {};
  RunScore score = {verdicts.back().sample + 1, mean_of(verdicts, &Verdict::loss)};
  if (task == TaskKind::classification) {
    score.accuracy = accuracy(verdicts);
  } else {
    score.rmse = root_mean_squared_error(verdicts);
    score.r2 = r_squared(verdicts);
  }
  return score;
}

double mean_error(const Verdicts& verdicts) { return mean_of(verdicts, &Verdict::error); }

double accuracy(const Verdicts& verdicts) {
  double right = 0;
  for (const Verdict& verdict : verdicts) right += verdict.guess == verdict.truth;
  return right / std::ssize(verdicts);
}

std::vector<double> accuracy_by_class(const Verdicts& verdicts, int64_t classes) {
  std::vector<double> right(classes), all(classes);
  for (const Verdict& verdict : verdicts) {
    const auto truth = static_cast<size_t>(verdict.truth);
    right[truth] += verdict.guess == verdict.truth;
    ++all[truth];
  }
  for (int64_t i = 0; i < classes; ++i) right[i] /= all[i];
  return right;
}

double root_mean_squared_error(const Verdicts& verdicts) {
  double total = 0;
  for (const Verdict& verdict : verdicts) total += squared_error(verdict);
  return std::sqrt(total / std::ssize(verdicts));
}

double r_squared(const Verdicts& verdicts) {
  const int64_t samples = verdicts.back().sample + 1, outputs = verdicts.back().output + 1;
  std::vector<double> totals(outputs), spreads(outputs), errors(outputs);
  for (const Verdict& verdict : verdicts) totals[verdict.output] += verdict.truth;
  for (const Verdict& verdict : verdicts) {
    spreads[verdict.output] += std::pow(verdict.truth - totals[verdict.output] / samples, 2);
    errors[verdict.output] += squared_error(verdict);
  }
  double unexplained = 0;
  for (int64_t i = 0; i < outputs; ++i)
    unexplained += spreads[i] > 0 ? errors[i] / spreads[i] : NAN;
  return 1 - unexplained / outputs;
}

Verdicts worst_mistakes(const Verdicts& verdicts, int64_t most) {
  Verdicts wrong;
  for (const Verdict& verdict : verdicts) {
    if (verdict.guess != verdict.truth) wrong.push_back(verdict);
  }
  const auto end = wrong.begin() + std::min(most, std::ssize(wrong));
  std::ranges::partial_sort(wrong, end, {}, [](const Verdict& verdict) {
    return std::pair(std::isnan(verdict.loss) ? -INFINITY : -verdict.loss, verdict.sample);
  });
  return {wrong.begin(), end};
}

}  // namespace ferry::runs
