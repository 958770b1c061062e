#include "autotune/tuner.hpp"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <deque>
#include <mutex>
#include <utility>

#include "autotune/winners.hpp"
#include "base/format.hpp"
#include "base/interruption.hpp"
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
  Measurement winner;
  double weight = 1;
  /// How many of ferry's own candidates are to be tried, and the next that might be.
  size_t trials = 0, next_candidate = 0;
  size_t unfinished_jobs = 0;

  /// How many come before the long shot, if there is one, and before a GPU's last resort, which can
  /// take a thousand times as long as the others.
  size_t contenders(const Backend& device) const {
    const size_t count = candidates.size();
    if (count > 1 && candidates[count - 2].least_seconds > 0) return count - 2;
    return device.is_host() || count == 1 ? count : count - 1;
  }
};

bool is_own(const Candidate& candidate) { return candidate.name.starts_with("ferry:"); }

/// On a GPU a trial costs a compilation. So a large plan has only so many, and they go to the
/// problems that take the most of its time.
void share_out_trials(std::span<TuningJob* const> tunings) {
  constexpr size_t all_trials = 160, fewest_each = 2;
  for (TuningJob* tuning : tunings) tuning->trials = fewest_each;
  // Each further trial is less likely to win than the last.
  const auto promise = [](const TuningJob* tuning) {
    const auto own = static_cast<size_t>(std::ranges::count_if(tuning->candidates, is_own));
    return tuning->trials < own ? tuning->weight / (tuning->trials * tuning->trials) : -1;
  };
  for (size_t given = fewest_each * tunings.size(); given < all_trials; ++given)
    ++(*std::ranges::max_element(tunings, {}, promise))->trials;
}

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
    tuning.winner = measurement;
    log(tuning, fmt::format("{}, remembered{}", measurement.name, standings({&measurement, 1})));
  }

  /// A problem is measured as soon as its candidates are ready, while the next ones' are compiled.
  void decide(std::vector<TuningJob*> tunings) {
    const Lock turn(turn_to_tune);
    watch_ = {};
    if (!has_time()) return log_undecided(tunings);
    std::ranges::stable_sort(tunings, std::greater(), &TuningJob::weight);
    share_out_trials(tunings);
    hold_round(tunings, &Tuner::preparations_of);
    hold_round(tunings, &Tuner::long_shot_of);
    budget_ = budget_ - watch_.seconds();
    log_undecided(tunings);
  }

 private:
  bool has_time() const {
    return !is_abandoned_ && (demands_.deterministic || watch_.seconds() < budget_);
  }

  using Jobs = std::vector<std::function<void()>>;

  void hold_round(std::span<TuningJob* const> tunings, Jobs (Tuner::*jobs_of)(TuningJob&)) {
    std::vector<std::pair<TuningJob*, std::function<void()>>> jobs;
    for (TuningJob* tuning : tunings) {
      for (std::function<void()>& job : (this->*jobs_of)(*tuning)) {
        jobs.emplace_back(tuning, std::move(job));
        ++tuning->unfinished_jobs;
      }
    }
    // An interruption is not charged to the budget. The winners that it follows are remembered.
    for_each_on_threads(jobs.size(), preparing_threads(device_), [&](size_t job) {
      try {
        stop_if_interrupted();
        if (has_time()) jobs[job].second();
        finish_job(*jobs[job].first);
      } catch (...) {
        is_abandoned_ = true;
        throw;
      }
    });
  }

  /// Has the winner turned out slow enough to lose to it?
  bool awaits_long_shot(const TuningJob& tuning) const {
    const size_t place = tuning.contenders(device_);
    return place + 2 == tuning.candidates.size() && tuning.next_candidate <= place &&
           tuning.winner.seconds > tuning.candidates[place].least_seconds;
  }

  Jobs long_shot_of(TuningJob& tuning) {
    if (!awaits_long_shot(tuning)) return {};
    return {[this, &tuning] {
      const size_t place = tuning.contenders(device_);
      tuning.measurements = {tuning.winner,
                             enter(tuning.candidates[place], tuning.problem, demands_, source_)};
      tuning.next_candidate = place + 1;
    }};
  }

  Jobs preparations_of(TuningJob& tuning) {
    Jobs jobs = {[this, &tuning] {
      tuning.expectation = expectation_for(tuning.problem, demands_, checking_effort);
    }};
    tuning.measurements.resize(tuning.contenders(device_));
    for (size_t i = 0; i < tuning.measurements.size(); ++i) {
      if (device_.is_host() || !is_own(tuning.candidates[i])) {
        tuning.next_candidate = i + 1;
        jobs.emplace_back([this, &tuning, i] { prepare(tuning, i); });
      } else if (i < tuning.next_candidate + tuning.trials) {
        jobs.emplace_back([this, &tuning] { prepare_next(tuning); });
      }
    }
    return jobs;
  }

  bool prepare(TuningJob& tuning, size_t place) const {
    tuning.measurements[place] = enter(tuning.candidates[place], tuning.problem, demands_, source_);
    return tuning.measurements[place].runnable != nullptr;
  }

  /// One that refuses does not count as a trial.
  void prepare_next(TuningJob& tuning) {
    const auto next = [&] {
      const std::lock_guard lock(mutex_);
      const size_t place = tuning.next_candidate;
      if (place < tuning.measurements.size()) ++tuning.next_candidate;
      return place;
    };
    for (size_t place = next(); place < tuning.measurements.size(); place = next()) {
      if (prepare(tuning, place)) return;
    }
  }

  /// One thread at a time measures the problems that are ready, and the others do not wait for it.
  void finish_job(TuningJob& own) {
    std::unique_lock lock(mutex_);
    if (--own.unfinished_jobs == 0) ready_.push_back(&own);
    if (std::exchange(is_measuring_, true)) return;
    for (; !ready_.empty(); ready_.pop_front()) {
      TuningJob& tuning = *ready_.front();
      lock.unlock();
      std::erase_if(tuning.measurements, [](const Measurement& one) { return one.name.empty(); });
      if (has_time()) measure_all(tuning);
      tuning.measurements.clear();
      // Blocks of these sizes may never be wanted again.
      device_.pool().trim();
      lock.lock();
    }
    is_measuring_ = false;
  }

  void measure_all(TuningJob& tuning) const {
    const Measurement* winner = nullptr;
    try {
      TuningHarness harness(device_, tuning.problem, tuning.expectation, source_);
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
    if (winner == nullptr && tuning.next_candidate < tuning.candidates.size() - 1)
      return try_the_rest(tuning);
    // The last resort needs no workspace and takes anything. Unproven, it is not remembered.
    tuning.winner = winner != nullptr
                        ? *winner
                        : enter(tuning.candidates.back(), tuning.problem, demands_, source_);
    if (winner != nullptr && !awaits_long_shot(tuning)) tuning.note->write(*winner);
    log(tuning,
        fmt::format("{}, {}{}", tuning.winner.name, demands_.deterministic ? "checked" : "tuned",
                    standings(tuning.measurements)));
  }

  /// For when all that were tried have failed.
  void try_the_rest(TuningJob& tuning) const {
    tuning.measurements.clear();
    for (; tuning.next_candidate < tuning.candidates.size() - 1; ++tuning.next_candidate) {
      tuning.measurements.push_back(
          enter(tuning.candidates[tuning.next_candidate], tuning.problem, demands_, source_));
    }
    measure_all(tuning);
  }

  static void log(const TuningJob& tuning, const std::string& outcome) {
    log_line("select", fmt::format("{}: {}", describe(tuning.problem), outcome));
  }

  static void log_undecided(std::span<TuningJob* const> tunings) {
    for (const TuningJob* tuning : tunings) {
      if (!tuning->winner.runnable) log(*tuning, "no time or memory is left for a trial");
    }
  }

  Backend& device_;
  const Demands& demands_;
  const CandidateSource& source_;
  TuningBudget& budget_;
  Stopwatch watch_;
  std::mutex mutex_;
  std::deque<TuningJob*> ready_;
  bool is_measuring_ = false;
  std::atomic<bool> is_abandoned_ = false;  ///< `decide` is about to throw.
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
                              TuningBudget& budget, std::span<const double> weights) {
  if (problems.empty()) return {};
  Tuner tuner(device, demands, source, budget);
  std::vector<TuningJob> tunings;
  tunings.reserve(problems.size());
  for (const Problem& problem : problems) tunings.push_back({problem});
  for (size_t i = 0; i < weights.size(); ++i) tunings[i].weight = weights[i];
  for_each_on_threads(tunings.size(), preparing_threads(device),
                      [&](size_t number) { tuner.recall(tunings[number]); });

  std::vector<TuningJob*> open;
  for (TuningJob& tuning : tunings) {
    if (!tuning.winner.runnable) open.push_back(&tuning);
  }
  if (!open.empty()) tuner.decide(open);

  std::vector<RunnablePtr> winners;
  winners.reserve(tunings.size());
  for (const TuningJob& tuning : tunings) winners.push_back(tuning.winner.runnable);
  return winners;
}

}  // namespace ferry::core
