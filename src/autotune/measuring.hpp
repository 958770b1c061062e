#pragma once

// Candidates for one problem, checked and timed against each other.

#include "autotune/harness.hpp"

namespace ferry::core {

struct Measurement {
  std::string name;
  RunnablePtr runnable;  ///< Null once it is out.
  std::string refusal;   ///< Why it is out.
  CheckResult verdict;
  double seconds = 0;  ///< For one run; zero if it was not timed.
};

/// Prepares the candidate, or notes its refusal.
Measurement enter(const Candidate& candidate, const Problem& problem, const Demands& demands,
                  const CandidateSource& source);

enum class TuningGoal : uint8_t {
  first_right,  ///< Nothing is timed.
  fastest,      ///< A clear loser is timed only roughly.
  time_all,
};

/// The winner; null if no measurement runs and is right. The device should be idle otherwise.
const Measurement* autotune(TuningHarness& harness, std::span<Measurement> measurements,
                            TuningGoal kind);

/// A line for each, the fastest first. Each line starts with a newline.
std::string standings(std::span<const Measurement> measurements);

}  // namespace ferry::core
