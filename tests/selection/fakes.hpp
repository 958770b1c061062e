#pragma once

// Candidates with chosen vices, built on the CPU's own kernel, and problems to give them.

#include <atomic>

#include "backends/cpu/cpu.hpp"
#include "device/selector.hpp"

namespace ferry::core {

enum class Fault : uint8_t { none, spoils_last, skips_last, skips_one_inside, overruns };

struct Fake {
  std::string name;
  bool is_slow = false;
  bool refuses = false;
  int64_t workspace = 0;
  Fault fault = Fault::none;
  double least_seconds = 0;
  std::shared_ptr<std::atomic<int>> preparations = std::make_shared<std::atomic<int>>();
  std::shared_ptr<std::atomic<int>> runs = std::make_shared<std::atomic<int>>();

  Candidate candidate() const;
};

/// The name of the fake that prepared it; empty for null.
std::string name_of(const RunnablePtr& runnable);

/// In channels-last layouts.
Problem convolution_problem(const Convolution& op, DType dtype);
/// One channel of this width, and two taps.
Problem line(int64_t width);
/// Each has more results than tuning samples.
std::vector<Problem> three_directions(DType dtype);

using BuildEpilogue = std::function<Term(ExprBuilder&, Term root, std::span<const Term> inputs)>;
/// Gives a bare problem an epilogue, whose inputs are like the output.
Problem with_epilogue(Problem problem, int inputs, const BuildEpilogue& build);

}  // namespace ferry::core
