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
struct TuningJob {
  const Problem& problem;
  std::vector<Candidate> candidates;
  std::optional<WinnerNote> note;
  std::vector<Measurement> measurements;
  Expectation expectation;
  RunnablePtr winner;
};

class Tuner {
 public:
  Tuner(Backend& device, const Demands& demands, const CandidateSource& source,
        TuningBudget& budget)
      : device_(device), demands_(demands), source_(source), budget_(budget) {}

  /// Lists the candidates, and prepares the remembered winner if there is one.
  void recall(TuningJob& tuning) const {
    tuning.candidates = source_(tuning.problem);
    tuning.note.emplace(device_, tuning.problem, demands_, tuning.candidates);
    const std::optional<size_t> place = tuning.note->read();
    if (!place) return;
    const Measurement measurement =
        enter(tuning.candidates[*place], tuning.problem, demands_, source_);
    tuning.winner = measurement.runnable;
    log(tuning, fmt::format("{}, remembered{}", measurement.name, standings({&measurement, 1})));
  }

  void decide(std::span<TuningJob* const> tunings) {
    const Lock turn(turn_to_tune);
    watch_ = {};
    if (!has_time()) return log_undecided(tunings);
    // In waves, so that a budget that runs out leaves some problems tuned rather than all compiled.
    const size_t wave_size = 2 * preparing_threads(device_);
    for (size_t first = 0; first < tunings.size(); first += wave_size) {
      const auto wave = tunings.subspan(first, std::min(wave_size, tunings.size() - first));
      prepare(wave);
      for (TuningJob* tuning : wave) {
        if (has_time()) measure_all(*tuning);
        tuning->measurements.clear();
        // Blocks of these sizes may never be wanted again.
        device_.pool().trim();
      }
    }
    budget_ = budget_ - watch_.seconds();
    log_undecided(tunings);
  }

 private:
  bool has_time() const { return demands_.deterministic || watch_.seconds() < budget_; }

  /// A GPU's last resort can take a thousand times as long as its other candidates.
  size_t measurements_in(const TuningJob& tuning) const {
    return tuning.candidates.size() - (device_.is_host() || tuning.candidates.size() == 1 ? 0 : 1);
  }

  void prepare(std::span<TuningJob* const> wave) const {
    std::vector<std::function<void()>> jobs;
    for (TuningJob* tuning : wave) {
      jobs.emplace_back([this, tuning] {
        tuning->expectation = expectation_for(tuning->problem, demands_, checking_effort);
      });
    }
    for (TuningJob* tuning : wave) {
      tuning->measurements.resize(measurements_in(*tuning));
      for (size_t i = 0; i < tuning->measurements.size(); ++i) {
        jobs.emplace_back([this, tuning, i] {
          tuning->measurements[i] =
              enter(tuning->candidates[i], tuning->problem, demands_, source_);
        });
      }
    }
    for_each_on_threads(jobs.size(), preparing_threads(device_), [&](size_t job) {
      if (has_time()) jobs[job]();
    });
  }

  void measure_all(TuningJob& tuning) const {
    const Measurement* winner = nullptr;
    try {
      TuningHarness harness(device_, tuning.problem, std::move(tuning.expectation), source_);
      winner = autotune(harness, tuning.measurements,
                        demands_.deterministic ? TuningGoal::first_right : TuningGoal::fastest);
    } catch (const OutOfMemoryError&) {
      return;
    }
    for (const Measurement& measurement : tuning.measurements) {
      if (measurement.verdict.wrong == 0) continue;
      warn_once(fmt::format("rejected {} for {}: {}", measurement.name, describe(tuning.problem),
                            measurement.refusal));
    }
    // The last resort needs no workspace and takes anything. Unproven, it is not remembered.
    const Measurement chosen =
        winner != nullptr ? *winner
                          : enter(tuning.candidates.back(), tuning.problem, demands_, source_);
    tuning.winner = chosen.runnable;
    if (winner != nullptr) tuning.note->write(*winner);
    log(tuning, fmt::format("{}, {}{}", chosen.name, demands_.deterministic ? "checked" : "tuned",
                            standings(tuning.measurements)));
  }

  static void log(const TuningJob& tuning, const std::string& outcome) {
    log_line("select", fmt::format("{}: {}", describe(tuning.problem), outcome));
  }

  static void log_undecided(std::span<TuningJob* const> tunings) {
    for (const TuningJob* tuning : tunings) {
      if (!tuning->winner) log(*tuning, "no time or memory is left for a trial");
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
  if (!device.is_host() && static_cast<GpuBackend&>(device).target().compiles_slowly) return false;
  const int64_t terms = terms_per_result(problem);
  constexpr int64_t most_terms_to_check = 1 << 25;
  constexpr double fewest_products = 1 << 19;
  return terms <= most_terms_to_check &&
         static_cast<double>(terms) * problem.epilogue.shape.elements() >= fewest_products;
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
  std::vector<TuningJob> tunings;
  tunings.reserve(problems.size());
  for (const Problem& problem : problems) tunings.push_back({problem});
  for_each_on_threads(tunings.size(), preparing_threads(device),
                      [&](size_t number) { tuner.recall(tunings[number]); });

  std::vector<TuningJob*> open;
  for (TuningJob& tuning : tunings) {
    if (!tuning.winner) open.push_back(&tuning);
  }
  if (!open.empty()) tuner.decide(open);

  std::vector<RunnablePtr> winners;
  winners.reserve(tunings.size());
  for (const TuningJob& tuning : tunings) winners.push_back(tuning.winner);
  return winners;
}

}  // namespace ferry::core
