#pragma once

#include "autotune/measuring.hpp"
#include "case.hpp"

namespace ferry::cli::bench {

struct Result {
  Status status = Status::passed;
  std::string reason;
  core::CheckResult verdict;
  std::string implementation;
  std::string notes;  ///< Whole lines, for stderr.
  double total_ms = 0, create_ms = 0;
  double least_ms = 0, mean_ms = 0, most_ms = 0;  ///< Of one run.
};

/// A case with its kernels built and its answers worked out. Making one leaves the device idle.
class Job {
 public:
  /// The device is null if the case is only listed.
  Job(Case test, core::Backend* device);

  const Case& test() const { return test_; }
  /// Call it once.
  Result run();

 private:
  /// The convolution, or the bias's gradient.
  struct Part {
    core::Problem problem;
    std::vector<core::Candidate> candidates;
    std::vector<core::Measurement> measurements;
    core::Expectation expectation;
    bool is_remembered = false;
  };

  void attempt(void (Job::*step)());
  void prepare();
  void enter_candidates(Part& part) const;
  [[noreturn]] void stop_for_refusals(const Part& part) const;
  void run_parts();
  void run_part(Part& part);
  const core::Measurement* choose(Part& part, core::TuningHarness& harness);
  void time(core::TuningHarness& harness, const core::Runnable& runnable);

  Case test_;
  core::Backend* device_;
  core::Demands demands_;
  bool skips_candidates_ = false;
  std::vector<Part> parts_;
  Result result_;
};

}  // namespace ferry::cli::bench
