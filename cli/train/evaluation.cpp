#include "evaluation.hpp"

#include <algorithm>
#include <cmath>

#include "ferry/activations.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/indexing.hpp"
#include "ferry/labels.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"

namespace ferry::cli {
namespace {

void judge_classes(const Tensor& logits, const Tensor& labels, Verdicts& verdicts) {
  const Tensor logs = log_softmax(logits);
  const auto truth = labels.to_vector<double>(), guess = one_cold(logits).to_vector<double>();
  const auto log_of_guess = max(logs, {.axis = -1}).to_vector<double>();
  const auto log_of_truth = take_along_axis(logs, unsqueeze(labels, 1), 1).to_vector<double>();
  for (size_t i = 0; i < truth.size(); ++i) {
    verdicts.push_back(
        {std::ssize(verdicts), 0, truth[i], guess[i], std::exp(log_of_guess[i]), -log_of_truth[i]});
  }
}

void judge_numbers(const Tensor& outputs, const Tensor& y, const Preprocessing& preprocessing,
                   Verdicts& verdicts) {
  const auto truth = original_targets(y, preprocessing).to_vector<double>();
  const auto guess = original_targets(outputs, preprocessing).to_vector<double>();
  const auto loss = square(outputs - y).to_vector<double>();
  for (size_t i = 0; i < truth.size(); ++i) {
    const int64_t index = std::ssize(verdicts), each = y.size(1);
    verdicts.push_back({index / each, index % each, truth[i], guess[i], NAN, loss[i]});
  }
}

double squared_error(const Verdict& verdict) { return std::pow(verdict.guess - verdict.truth, 2); }

}  // namespace

void judge(const Tensor& outputs, const Tensor& y, const Preprocessing& preprocessing,
           Verdicts& verdicts) {
  if (preprocessing.task() == TaskKind::regression) {
    judge_numbers(outputs, y, preprocessing, verdicts);
  } else {
    judge_classes(outputs, y, verdicts);
  }
}

double mean_loss(const Verdicts& verdicts) {
  double total = 0;
  for (const Verdict& verdict : verdicts) total += verdict.loss;
  return total / std::ssize(verdicts);
}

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

}  // namespace ferry::cli
