#pragma once

// Finds the fastest right candidate for problems that recur, and remembers it on disk.

#include <atomic>

#include "device/selector.hpp"

namespace ferry::core {

/// The seconds that tuning may still take.
using TuningBudget = std::atomic<double>;

/// The one that the whole process shares: FERRY_TUNE_SECONDS, or a minute.
TuningBudget& process_budget();

/// Is it a Matmul or Convolution whose speed can matter, on a device whose timings mean something?
bool is_worth_tuning(Backend& device, const Problem& problem);

/// How many threads may prepare the device's candidates at once.
size_t preparing_threads(const Backend& device);

/// The winner for each Matmul or Convolution: a remembered one, or else the fastest that passes a
/// check. In deterministic mode that is the first that passes, however long checking takes.
/// It is null where the budget or the device's memory did not allow a trial. `weights` says how
/// much each one's speed matters, if they differ.
std::vector<RunnablePtr> tune(Backend& device, std::span<const Problem> problems,
                              const Demands& demands, const CandidateSource& source,
                              TuningBudget& budget, std::span<const double> weights = {});

}  // namespace ferry::core
