#pragma once

// Candidates for one problem, checked and timed against each other.

#include "autotune/harness.hpp"

namespace ferry::core {

struct Entrant {
  std::string name;
  RunnablePtr runnable;  ///< Null once it is out.
  std::string refusal;   ///< Why it is out.
  CheckResult verdict;
  double seconds = 0;  ///< For one run; zero if it was not timed.
};

/// Prepares the candidate, or notes its refusal.
Entrant enter(const Candidate& candidate, const Problem& problem, const Demands& demands,
              const CandidateSource& source);

enum class Race : uint8_t {
  first_right,  ///< Nothing is timed.
  fastest,      ///< A clear loser is timed only roughly.
  time_all,
};

/// The winner; null if no entrant runs and is right. The device should be idle otherwise.
const Entrant* race(Testbed& testbed, std::span<Entrant> entrants, Race kind);

/// A line for each, the fastest first. Each line starts with a newline.
std::string standings(std::span<const Entrant> entrants);

}  // namespace ferry::core
