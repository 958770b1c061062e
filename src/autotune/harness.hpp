#pragma once

#include "autotune/expectation.hpp"
#include "device/selector.hpp"

namespace ferry::core {

/// What a check found.
struct CheckResult {
  int64_t checked = 0, wrong = 0;
  std::string first_fault;
};

/// A problem's buffers on a device, with made-up inputs, for checking and timing its runnables.
/// Whatever needs memory throws OutOfMemoryError if there is none.
class TuningHarness {
 public:
  /// `source` supplies the kernels that fill and scan the buffers.
  TuningHarness(Backend& device, Problem problem, Expectation expectation, CandidateSource source);

  /// Runs it on outputs that are all NaN.
  CheckResult check(const Runnable& runnable);

  /// Gives a function that runs it `repeats` times, queued as cheaply as the device can, and
  /// returns the seconds that one run took. The function must not outlive this or the runnable.
  std::function<double()> timer(const Runnable& runnable, int repeats);

  /// Did the timings so far share the CPU that they measured with other programs?
  bool was_crowded() const { return device_.is_host() && running_seconds_ < 0.75 * timed_seconds_; }

 private:
  Buffer workspace_for(const Runnable& runnable);
  /// Gives a function that runs it on the harness's buffers, with prepacked memory of its own.
  std::function<void()> bind(const Runnable& runnable);
  void run_helper(const Problem& helper, std::span<const Buffer> buffers);
  void check_output(int output, CheckResult& verdict);
  bool has_nan(const Operand& operand, Buffer buffer);

  Backend& device_;
  Problem problem_;
  Expectation expectation_;
  CandidateSource source_;
  std::vector<Memory> memory_;
  std::vector<Buffer> buffers_;
  Memory workspace_;
  int64_t workspace_bytes_ = 0;
  double timed_seconds_ = 0, running_seconds_ = 0;
};

}  // namespace ferry::core
