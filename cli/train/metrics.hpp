#pragma once

#include <string>
#include <vector>

#include "evaluation.hpp"

namespace ferry::cli {

/// The figures of each finished epoch: the table that metrics.csv holds.
class Metrics {
 public:
  /// Without classes it is a regression's. `rows` is what `rows()` gave before the run stopped.
  explicit Metrics(const std::vector<std::string>& classes, const std::string& rows = "");

  void add(double loss, const Verdicts& test, double seconds);

  int64_t epochs() const { return std::ssize(figures_); }
  /// The columns that are about the whole test set, as "loss" and "test_accuracy".
  const std::vector<std::string>& names() const { return names_; }
  /// NaN if it is undefined. Epochs count from 0.
  double at(int64_t epoch, const std::string& name) const;
  std::vector<double> column(const std::string& name) const;
  /// "loss 0.3012  test accuracy 89.10%  4.2 s", of the last epoch.
  std::string summary() const;

  std::string csv() const { return header_ + rows_; }
  /// The lines below the header. They hold every figure exactly.
  const std::string& rows() const { return rows_; }

 private:
  void append(std::vector<double> row);

  bool is_regression_;
  int64_t classes_listed_;
  std::vector<std::string> names_;
  std::vector<std::vector<double>> figures_;
  std::string header_, rows_;
};

}  // namespace ferry::cli
