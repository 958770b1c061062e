#include "autotune/measuring.hpp"

#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "base/interruption.hpp"

namespace ferry::core {
namespace {

/// Puts the measurement out if `step` fails, as it does when there is no room for its workspace.
void attempt(Measurement& measurement, const std::function<void()>& step) {
  if (!measurement.runnable) return;
  try {
    step();
  } catch (const Error& error) {
    measurement = {measurement.name, nullptr, error.what()};
  }
}

void check(TuningHarness& harness, Measurement& measurement) {
  attempt(measurement, [&] { measurement.verdict = harness.check(*measurement.runnable); });
  if (measurement.verdict.wrong == 0) return;
  measurement.runnable = nullptr;
  measurement.refusal = "it gave a wrong answer: " + measurement.verdict.first_fault;
}

double rank_of(const Measurement& measurement) {
  return measurement.runnable ? measurement.seconds : INFINITY;
}

bool is_ahead(const Measurement& a, const Measurement& b) { return rank_of(a) < rank_of(b); }

/// Times those whose first run took at most `slowest`. They take turns, so that a change of clock
/// speed or a busy moment does not fall on one alone.
void run_final(TuningHarness& harness, std::span<Measurement> measurements, double slowest) {
  constexpr int rounds = 4;
  constexpr double seconds_per_turn = 1e-3;
  std::vector<std::pair<Measurement*, std::function<double()>>> finalists;
  for (Measurement& measurement : measurements) {
    if (measurement.seconds > slowest) continue;
    attempt(measurement, [&] {
      const auto repeats =
          static_cast<int>(std::clamp(seconds_per_turn / measurement.seconds, 1.0, 32.0));
      finalists.emplace_back(&measurement, harness.timer(*measurement.runnable, repeats));
    });
  }
  for (int round = 0; round < rounds; ++round) {
    stop_if_interrupted();
    for (const auto& finalist : finalists) {
      Measurement& measurement = *finalist.first;
      attempt(measurement,
              [&] { measurement.seconds = std::min(measurement.seconds, finalist.second()); });
    }
  }
}

}  // namespace

Measurement enter(const Candidate& candidate, const Problem& problem, const Demands& demands,
                  const CandidateSource& source) {
  const Prepared prepared = prepare_candidate(candidate, problem, demands, source);
  if (const auto* refusal = std::get_if<Refusal>(&prepared)) {
    return {candidate.name, nullptr, refusal->reason};
  }
  return {candidate.name, std::get<RunnablePtr>(prepared)};
}

const Measurement* autotune(TuningHarness& harness, std::span<Measurement> measurements,
                            TuningGoal kind) {
  double best = INFINITY;
  // A single run includes the launch and the wait, which may be most of a small kernel's time.
  const auto slowest_rival = [&] {
    return kind == TuningGoal::time_all ? std::max(50 * best, 1e-3) : 1.5 * best + 50e-6;
  };
  for (Measurement& measurement : measurements) {
    stop_if_interrupted();
    check(harness, measurement);
    if (kind == TuningGoal::first_right && measurement.runnable) return &measurement;
    attempt(measurement, [&] {
      const auto time_once = harness.timer(*measurement.runnable, 1);
      measurement.seconds = time_once();
      // One interruption must not put out a short run.
      if (measurement.seconds < 0.05)
        measurement.seconds = std::min(measurement.seconds, time_once());
      best = std::min(best, measurement.seconds);
    });
  }
  const auto rivals =
      std::count_if(measurements.begin(), measurements.end(), [&](const Measurement& measurement) {
        return measurement.runnable && measurement.seconds <= slowest_rival();
      });
  if (rivals == 0) return nullptr;
  if (rivals > 1 || kind == TuningGoal::time_all) run_final(harness, measurements, slowest_rival());

  // Timings on a crowded CPU are mostly luck, and the winner is kept for quieter days too.
  const double margin = harness.was_crowded() ? 4 : 1;
  const double least =
      rank_of(*std::min_element(measurements.begin(), measurements.end(), is_ahead));
  for (const Measurement& measurement : measurements) {
    if (measurement.runnable && measurement.seconds <= margin * least) return &measurement;
  }
  return nullptr;
}

std::string standings(std::span<const Measurement> measurements) {
  std::vector<Measurement> sorted(measurements.begin(), measurements.end());
  std::stable_sort(sorted.begin(), sorted.end(), is_ahead);
  std::string text;
  for (const Measurement& measurement : sorted) {
    if (!measurement.runnable) {
      text += fmt::format("\n  {} refused: {}", measurement.name, measurement.refusal);
    } else if (measurement.seconds > 0) {
      text += fmt::format("\n  {:10.1f} us  {}", 1e6 * measurement.seconds, measurement.name);
    }
  }
  return text;
}

}  // namespace ferry::core
