#include "autotune/measuring.hpp"

#include <algorithm>
#include <cmath>

#include "base/format.hpp"

namespace ferry::core {
namespace {

/// Puts the entrant out if `step` fails, as it does when there is no room for its workspace.
void attempt(Entrant& entrant, const std::function<void()>& step) {
  if (!entrant.runnable) return;
  try {
    step();
  } catch (const Error& error) {
    entrant = {entrant.name, nullptr, error.what()};
  }
}

void check(Testbed& testbed, Entrant& entrant) {
  attempt(entrant, [&] { entrant.verdict = testbed.check(*entrant.runnable); });
  if (entrant.verdict.wrong == 0) return;
  entrant.runnable = nullptr;
  entrant.refusal = "it gave a wrong answer: " + entrant.verdict.first_fault;
}

double rank_of(const Entrant& entrant) { return entrant.runnable ? entrant.seconds : INFINITY; }

bool is_ahead(const Entrant& a, const Entrant& b) { return rank_of(a) < rank_of(b); }

/// Times those whose first run took at most `slowest`. They take turns, so that a change of clock
/// speed or a busy moment does not fall on one alone.
void run_final(Testbed& testbed, std::span<Entrant> entrants, double slowest) {
  constexpr int rounds = 4;
  constexpr double seconds_per_turn = 1e-3;
  std::vector<std::pair<Entrant*, std::function<double()>>> finalists;
  for (Entrant& entrant : entrants) {
    if (entrant.seconds > slowest) continue;
    attempt(entrant, [&] {
      const auto repeats =
          static_cast<int>(std::clamp(seconds_per_turn / entrant.seconds, 1.0, 32.0));
      finalists.emplace_back(&entrant, testbed.timer(*entrant.runnable, repeats));
    });
  }
  for (int round = 0; round < rounds; ++round) {
    for (const auto& finalist : finalists) {
      Entrant& entrant = *finalist.first;
      attempt(entrant, [&] { entrant.seconds = std::min(entrant.seconds, finalist.second()); });
    }
  }
}

}  // namespace

Entrant enter(const Candidate& candidate, const Problem& problem, const Demands& demands,
              const CandidateSource& source) {
  const Prepared prepared = prepare_candidate(candidate, problem, demands, source);
  if (const auto* refusal = std::get_if<Refusal>(&prepared)) {
    return {candidate.name, nullptr, refusal->reason};
  }
  return {candidate.name, std::get<RunnablePtr>(prepared)};
}

const Entrant* race(Testbed& testbed, std::span<Entrant> entrants, Race kind) {
  double best = INFINITY;
  // A single run includes the launch and the wait, which may be most of a small kernel's time.
  const auto slowest_rival = [&] {
    return kind == Race::time_all ? std::max(50 * best, 1e-3) : 1.5 * best + 50e-6;
  };
  for (Entrant& entrant : entrants) {
    check(testbed, entrant);
    if (kind == Race::first_right && entrant.runnable) return &entrant;
    attempt(entrant, [&] {
      const auto time_once = testbed.timer(*entrant.runnable, 1);
      entrant.seconds = time_once();
      // One interruption must not put out a short run.
      if (entrant.seconds < 0.05) entrant.seconds = std::min(entrant.seconds, time_once());
      best = std::min(best, entrant.seconds);
    });
  }
  const auto rivals = std::count_if(entrants.begin(), entrants.end(), [&](const Entrant& entrant) {
    return entrant.runnable && entrant.seconds <= slowest_rival();
  });
  if (rivals == 0) return nullptr;
  if (rivals > 1 || kind == Race::time_all) run_final(testbed, entrants, slowest_rival());

  // Timings on a crowded CPU are mostly luck, and the winner is kept for quieter days too.
  const double margin = testbed.was_crowded() ? 4 : 1;
  const double least = rank_of(*std::min_element(entrants.begin(), entrants.end(), is_ahead));
  for (const Entrant& entrant : entrants) {
    if (entrant.runnable && entrant.seconds <= margin * least) return &entrant;
  }
  return nullptr;
}

std::string standings(std::span<const Entrant> entrants) {
  std::vector<Entrant> sorted(entrants.begin(), entrants.end());
  std::stable_sort(sorted.begin(), sorted.end(), is_ahead);
  std::string text;
  for (const Entrant& entrant : sorted) {
    if (!entrant.runnable) {
      text += fmt::format("\n  {} refused: {}", entrant.name, entrant.refusal);
    } else if (entrant.seconds > 0) {
      text += fmt::format("\n  {:10.1f} us  {}", 1e6 * entrant.seconds, entrant.name);
    }
  }
  return text;
}

}  // namespace ferry::core
