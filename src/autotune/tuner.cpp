#include "autotune/tuner.hpp"

#include <algorithm>
#include <charconv>
#include <mutex>

#include "autotune/winners.hpp"
#include "base/format.hpp"
#include "platform/environment.hpp"
#include "platform/forks.hpp"
#include "platform/limits/cores.hpp"
#include "platform/stopwatch.hpp"
#include "platform/threads/threads.hpp"

namespace ferry::core {
namespace {

constexpr Effort checking_effort = {.results = 96, .terms = 1 << 18};

/// Threads tune one at a time, or they would spoil each other's timings.
std::mutex turn_to_tune;

/// The choice for one problem, as it is being made.
struct Contest {
  const Problem& problem;
  std::vector<Candidate> candidates;
  std::optional<WinnerNote> note;
  std::vector<Entrant> entrants;
  Expectation expectation;
  RunnablePtr winner;
};

class Tuner {
 public:
  Tuner(Backend& device, const Demands& demands, const CandidateSource& source,
        TuningBudget& budget)
      : device_(device), demands_(demands), source_(source), budget_(budget) {}

  /// Lists the candidates, and prepares the remembered winner if there is one.
  void recall(Contest& contest) const {
    contest.candidates = source_(contest.problem);
    contest.note.emplace(device_, contest.problem, demands_, contest.candidates);
    const std::optional<size_t> place = contest.note->read();
    if (!place) return;
    const Entrant entrant = enter(contest.candidates[*place], contest.problem, demands_, source_);
    contest.winner = entrant.runnable;
    log(contest, fmt::format("{}, remembered{}", entrant.name, standings({&entrant, 1})));
  }

  void decide(std::span<Contest* const> contests) {
    const Lock turn(turn_to_tune);
    watch_ = {};
    if (!has_time()) return log_undecided(contests);
    // In waves, so that a budget that runs out leaves some problems tuned rather than all compiled.
    const size_t wave_size = 2 * preparing_threads(device_);
    for (size_t first = 0; first < contests.size(); first += wave_size) {
      const auto wave = contests.subspan(first, std::min(wave_size, contests.size() - first));
      prepare(wave);
      for (Contest* contest : wave) {
        if (has_time()) hold_race(*contest);
        contest->entrants.clear();
        // Blocks of these sizes may never be wanted again.
        device_.pool().trim();
      }
    }
    budget_ = budget_ - watch_.seconds();
    log_undecided(contests);
  }

 private:
  bool has_time() const { return demands_.deterministic || watch_.seconds() < budget_; }

  /// A GPU's last resort can take a thousand times as long as its other candidates.
  size_t entrants_in(const Contest& contest) const {
    return contest.candidates.size() -
           (device_.is_host() || contest.candidates.size() == 1 ? 0 : 1);
  }

  void prepare(std::span<Contest* const> wave) const {
    std::vector<std::function<void()>> jobs;
    for (Contest* contest : wave) {
      jobs.emplace_back([this, contest] {
        contest->expectation = expectation_for(contest->problem, demands_, checking_effort);
      });
    }
    for (Contest* contest : wave) {
      contest->entrants.resize(entrants_in(*contest));
      for (size_t i = 0; i < contest->entrants.size(); ++i) {
        jobs.emplace_back([this, contest, i] {
          contest->entrants[i] = enter(contest->candidates[i], contest->problem, demands_, source_);
        });
      }
    }
    for_each_on_threads(jobs.size(), preparing_threads(device_), [&](size_t job) {
      if (has_time()) jobs[job]();
    });
  }

  void hold_race(Contest& contest) const {
    const Entrant* winner = nullptr;
    try {
      Testbed testbed(device_, contest.problem, std::move(contest.expectation), source_);
      winner = race(testbed, contest.entrants,
                    demands_.deterministic ? Race::first_right : Race::fastest);
    } catch (const OutOfMemoryError&) {
      return;
    }
    for (const Entrant& entrant : contest.entrants) {
      if (entrant.verdict.wrong == 0) continue;
      warn_once(fmt::format("rejected {} for {}: {}", entrant.name, describe(contest.problem),
                            entrant.refusal));
    }
    // The last resort needs no workspace and takes anything. Unproven, it is not remembered.
    const Entrant chosen =
        winner != nullptr ? *winner
                          : enter(contest.candidates.back(), contest.problem, demands_, source_);
    contest.winner = chosen.runnable;
    if (winner != nullptr) contest.note->write(*winner);
    log(contest, fmt::format("{}, {}{}", chosen.name, demands_.deterministic ? "checked" : "tuned",
                             standings(contest.entrants)));
  }

  static void log(const Contest& contest, const std::string& outcome) {
    log_line("select", fmt::format("{}: {}", describe(contest.problem), outcome));
  }

  static void log_undecided(std::span<Contest* const> contests) {
    for (const Contest* contest : contests) {
      if (!contest->winner) log(*contest, "no time or memory is left for a trial");
    }
  }

  Backend& device_;
  const Demands& demands_;
  const CandidateSource& source_;
  TuningBudget& budget_;
  Stopwatch watch_;
};

double seconds_allowed() {
  const std::string text = environment("FERRY_TUNE_SECONDS");
  if (text.empty()) return 60;
  double seconds = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), seconds).ptr;
  if (end == text.data() + text.size() && seconds >= 0) return seconds;
  throw Error(fmt::format("FERRY_TUNE_SECONDS: expected a number from 0, found '{}'.", text));
}

}  // namespace

TuningBudget& process_budget() {
  static TuningBudget budget = seconds_allowed();
  return budget;
}

bool is_worth_tuning(Backend& device, const Problem& problem) {
  if (!problem.multiplies() || device.kind() == DeviceKind::reference) return false;
  if (!device.is_host() && static_cast<GpuBackend&>(device).traits().is_really_cpu) return false;
  const int64_t terms = terms_per_result(problem);
  constexpr int64_t most_terms_to_check = 1 << 25;
  constexpr double fewest_products = 1 << 19;
  return terms <= most_terms_to_check &&
         static_cast<double>(terms) * problem.store.shape.elements() >= fewest_products;
}

size_t preparing_threads(const Backend& device) {
  // The CPU compiles nothing, and oneDNN plans for the thread that asks.
  return device.is_host() ? 1 : usable_cores();
}

std::vector<RunnablePtr> tune(Backend& device, std::span<const Problem> problems,
                              const Demands& demands, const CandidateSource& source,
                              TuningBudget& budget) {
  if (problems.empty()) return {};
  Tuner tuner(device, demands, source, budget);
  std::vector<Contest> contests;
  contests.reserve(problems.size());
  for (const Problem& problem : problems) contests.push_back({problem});
  for_each_on_threads(contests.size(), preparing_threads(device),
                      [&](size_t number) { tuner.recall(contests[number]); });

  std::vector<Contest*> open;
  for (Contest& contest : contests) {
    if (!contest.winner) open.push_back(&contest);
  }
  if (!open.empty()) tuner.decide(open);

  std::vector<RunnablePtr> winners;
  winners.reserve(contests.size());
  for (const Contest& contest : contests) winners.push_back(contest.winner);
  return winners;
}

}  // namespace ferry::core
