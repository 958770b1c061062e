#include "train/scoring/metrics.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <sstream>

#include "base/json.hpp"
#include "ferry/error.hpp"

namespace ferry::runs {
namespace {

/// More would make the table too wide to read, and each checkpoint carries it.
constexpr int64_t most_classes_listed = 100;

/// The prefix also keeps a spreadsheet from taking a name such as "=1+1" for a formula.
std::string class_heading(const std::string& name) {
  std::string cell = "\"accuracy_";
  for (const char c : core::as_utf8(name)) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

std::string cell_of(double figure) { return std::isnan(figure) ? "," : fmt::format(",{}", figure); }

/// The cells after the first comma. An empty one is NaN.
std::vector<double> parse_cells(const std::string& line) {
  std::vector<double> row;
  for (size_t at = line.find(','); at != std::string::npos; at = line.find(',', at + 1)) {
    std::from_chars(line.data() + at + 1, line.data() + line.size(), row.emplace_back(NAN));
  }
  return row;
}

}  // namespace

Metrics::Metrics(const std::vector<std::string>& classes, int64_t test_samples, Metadata notes)
    : task_(classes.empty() ? TaskKind::regression : TaskKind::classification),
      classes_listed_(std::ssize(classes) <= most_classes_listed ? std::ssize(classes) : 0),
      test_samples_(test_samples),
      header_(classes.empty() ? "epoch,loss,test_loss,test_rmse,test_r2,seconds"
                              : "epoch,loss,test_loss,test_accuracy,seconds") {
  const int64_t cells = std::ranges::count(header_, ',') + classes_listed_;
  for (int64_t i = 0; i < classes_listed_; ++i) header_ += "," + class_heading(classes[i]);
  header_ += "\n";

  const std::vector<double> errors = parse_cells(notes["validation"]);
  std::istringstream lines(notes["metrics"]);
  for (std::string line; std::getline(lines, line);) {
    const std::vector<double> row = parse_cells(line);
    if (std::ssize(row) != cells) {
      throw FileError(fmt::format("The checkpoint's record of epoch {} is corrupt.", count() + 1));
    }
    append(row, count() < std::ssize(errors) ? errors[count()] : NAN);
  }
}

void Metrics::add(double loss, double validation_error, const Verdicts& test, double seconds) {
  const RunScore score = score_of(test, task_);
  if (task_ == TaskKind::regression)
    return append({loss, score.loss, score.rmse, score.r2, seconds}, validation_error);
  std::vector<double> row = {loss, score.loss, score.accuracy, seconds};
  if (classes_listed_ > 0) {
    for (const double share : accuracy_by_class(test, classes_listed_)) row.push_back(share);
  }
  append(row, validation_error);
}

void Metrics::append(const std::vector<double>& row, double validation_error) {
  RunEpoch epoch = {row[0], validation_error, {test_samples_, row[1]}};
  if (task_ == TaskKind::regression) {
    epoch.test.rmse = row[2];
    epoch.test.r2 = row[3];
    epoch.seconds = row[4];
  } else {
    epoch.test.accuracy = row[2];
    epoch.seconds = row[3];
  }
  epochs_.push_back(epoch);
  rows_ += std::to_string(count());
  for (const double figure : row) rows_ += cell_of(figure);
  rows_ += "\n";
  validation_ += cell_of(validation_error);
}

}  // namespace ferry::runs
