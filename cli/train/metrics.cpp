#include "metrics.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <sstream>

#include "../output.hpp"
#include "ferry/error.hpp"

namespace ferry::cli {
namespace {

/// More would make the table too wide to read, and each checkpoint carries it.
constexpr int64_t most_classes_listed = 100;

/// The prefix also keeps a spreadsheet from taking a name such as "=1+1" for a formula.
std::string class_heading(const std::string& name) {
  std::string cell = "\"accuracy_";
  for (const char c : as_utf8(name)) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

/// The cells after the epoch's number. An empty one is NaN.
std::vector<double> parse_row(const std::string& line) {
  std::vector<double> row;
  for (size_t at = line.find(','); at != std::string::npos; at = line.find(',', at + 1)) {
    std::from_chars(line.data() + at + 1, line.data() + line.size(), row.emplace_back(NAN));
  }
  return row;
}

}  // namespace

Metrics::Metrics(const std::vector<std::string>& classes, const std::string& rows)
    : is_regression_(classes.empty()),
      classes_listed_(std::ssize(classes) <= most_classes_listed ? std::ssize(classes) : 0) {
  if (is_regression_) {
    names_ = {"loss", "test_loss", "test_rmse", "test_r2", "seconds"};
  } else {
    names_ = {"loss", "test_loss", "test_accuracy", "seconds"};
  }
  header_ = fmt::format("epoch,{}", fmt::join(names_, ","));
  for (int64_t i = 0; i < classes_listed_; ++i) header_ += "," + class_heading(classes[i]);
  header_ += "\n";

  std::istringstream lines(rows);
  for (std::string line; std::getline(lines, line);) {
    append(parse_row(line));
    if (figures_.back().size() != names_.size() + classes_listed_) {
      throw FileError(fmt::format("The checkpoint's record of epoch {} is corrupt.", epochs()));
    }
  }
}

void Metrics::add(double loss, const Verdicts& test, double seconds) {
  const double test_loss = mean_loss(test);
  if (is_regression_) {
    return append({loss, test_loss, root_mean_squared_error(test), r_squared(test), seconds});
  }
  std::vector<double> row = {loss, test_loss, accuracy(test), seconds};
  if (classes_listed_ > 0) {
    for (const double share : accuracy_by_class(test, classes_listed_)) row.push_back(share);
  }
  append(std::move(row));
}

void Metrics::append(std::vector<double> row) {
  rows_ += std::to_string(epochs() + 1);
  for (const double figure : row) rows_ += std::isnan(figure) ? "," : fmt::format(",{}", figure);
  rows_ += "\n";
  figures_.push_back(std::move(row));
}

double Metrics::at(int64_t epoch, const std::string& name) const {
  const auto found = std::ranges::find(names_, name);
  return found == names_.end() ? NAN : figures_[epoch][found - names_.begin()];
}

std::vector<double> Metrics::column(const std::string& name) const {
  std::vector<double> values(epochs());
  for (int64_t epoch = 0; epoch < epochs(); ++epoch) values[epoch] = at(epoch, name);
  return values;
}

std::string Metrics::summary() const {
  const auto last = [&](const char* name) { return at(epochs() - 1, name); };
  const std::string score =
      is_regression_
          ? fmt::format("test RMSE {:.6g}  R2 {:.3f}", last("test_rmse"), last("test_r2"))
          : fmt::format("test accuracy {:.2f}%", 100 * last("test_accuracy"));
  return fmt::format("loss {:.4f}  {}  {:.1f} s", last("loss"), score, last("seconds"));
}

}  // namespace ferry::cli
