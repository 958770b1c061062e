#pragma once

// benchdnn's lines of output.

#include "job.hpp"

namespace ferry::cli::bench {

/// Throws UsageError if the template has an entry that ferry does not know.
void check_perf_template(const std::string& text);

class Report {
 public:
  /// Prints the case's lines, and counts it.
  void add(const Case& test, const Result& result);
  void print_totals(double seconds) const;
  /// Unimplemented and invalid cases count too.
  int64_t failures() const;

 private:
  int64_t count(Status status) const { return counts_[static_cast<int>(status)]; }

  int64_t counts_[6] = {};
  bool is_timed_ = false;
  double least_ms_ = 0, mean_ms_ = 0, create_ms_ = 0, total_ms_ = 0;
};

}  // namespace ferry::cli::bench
