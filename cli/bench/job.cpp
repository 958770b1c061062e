#include "job.hpp"

#include <algorithm>
#include <cmath>

#include "autotune/tuner.hpp"
#include "autotune/winners.hpp"
#include "base/format.hpp"
#include "compile/dispatch.hpp"
#include "engine.hpp"
#include "platform/environment.hpp"
#include "platform/stopwatch.hpp"
#include "platform/threads/threads.hpp"
#include "plugins/extension.hpp"
#include "problems.hpp"

namespace ferry::cli::bench {
namespace {

using namespace core;

Effort effort_in(Mode mode) {
  if (mode == Mode::check || mode == Mode::check_and_time)
    return {.results = 2048, .terms = 1 << 18};
  return {.results = mode == Mode::run ? 3 : 96, .terms = 1 << 18};
}

double bytes_for(const Problem& problem) {
  double bytes = 0;
  for (const Operand& operand : problem.operands())
    bytes += static_cast<double>(operand.buffer_bytes());
  return bytes;
}

/// Entrants that give the same reason one after another share it.
std::string refusals_of(const std::vector<Measurement>& measurements) {
  std::string text;
  for (size_t i = 0; i < measurements.size(); ++i) {
    const bool is_last = i + 1 == measurements.size();
    text += measurements[i].name;
    text += !is_last && measurements[i + 1].refusal == measurements[i].refusal
                ? ", "
                : fmt::format(": {}{}", measurements[i].refusal, is_last ? "" : "; ");
  }
  return text;
}

}  // namespace

Job::Job(Case test, Backend* device) : test_(std::move(test)), device_(device) {
  attempt(&Job::prepare);
  result_.create_ms = result_.total_ms;
}

Result Job::run() {
  attempt(&Job::run_parts);
  constexpr int64_t most_kept = 64 << 20;
  if (device_ != nullptr && device_->pool().usage().cached > most_kept) device_->pool().trim();
  return result_;
}

void Job::attempt(void (Job::*step)()) {
  if (result_.status != Status::passed) return;
  const Stopwatch watch;
  const auto stop = [&](Status status, const std::string& reason) {
    result_.status = status;
    result_.reason = reason;
  };
  try {
    (this->*step)();
  } catch (const Stop& early) {
    stop(early.status, early.reason);
  } catch (const OutOfMemoryError&) {
    stop(Status::skipped, "Not enough RAM");
  } catch (const Error& error) {
    stop(Status::failed, error.what());
  }
  result_.total_ms += 1e3 * watch.seconds();
}

void Job::prepare() {
  if (test_.number < test_.manner.start) throw Stop{Status::skipped, "Skip-start option hit"};
  if (test_.manner.mode == Mode::list) throw Stop{Status::listed};
  // A GPU's kernel for exact sizes has to be compiled for each case, so it is checked only by name.
  const bool names_a_kernel = test_.manner.impl.starts_with("ferry:");
  demands_ = {.recurs = test_.manner.is_timed() || names_a_kernel || device_->is_host(),
              .allow_tf32 = test_["attr-fpmath"] != "strict",
              .deterministic = test_["attr-deterministic"] == "true"};
  for (const Problem& problem : problems_of(test_)) {
    require_memory(*device_, bytes_for(problem));
    Part& part = parts_.emplace_back(Part{problem});
    if (parts_.size() == 1) {
      Shortlist shortlist = shortlist_for(test_, *device_, problem);
      part.candidates = std::move(shortlist.candidates);
      skips_candidates_ = shortlist.skips_some;
    } else {
      part.candidates = {candidates_on(*device_)(problem).front()};
    }
    enter_candidates(part);
    const auto runs = [](const Measurement& measurement) {
      return measurement.runnable != nullptr;
    };
    if (std::none_of(part.measurements.begin(), part.measurements.end(), runs))
      stop_for_refusals(part);
    part.expectation = expectation_for(problem, demands_, effort_in(test_.manner.mode));
  }
}

void Job::enter_candidates(Part& part) const {
  const auto measurement = [&](size_t place) {
    return enter(part.candidates[place], part.problem, demands_, candidates_on(*device_));
  };
  if (!test_.manner.is_timed()) {
    for (size_t place = 0; place < part.candidates.size(); ++place) {
      if (part.measurements.emplace_back(measurement(place)).runnable) return;
    }
    return;
  }
  const auto winner = WinnerNote(*device_, part.problem, demands_, part.candidates).read();
  if (winner && test_.manner.verbosity == 0) {
    part.measurements = {measurement(*winner)};
    part.is_remembered = part.measurements[0].runnable != nullptr;
    if (part.is_remembered) return;
  }
  part.measurements.resize(part.candidates.size());
  for_each_on_threads(part.measurements.size(), preparing_threads(*device_),
                      [&](size_t place) { part.measurements[place] = measurement(place); });
}

void Job::stop_for_refusals(const Part& part) const {
  if (skips_candidates_) throw Stop{Status::skipped, "Skip-impl option hit"};
  if (!part.measurements.empty()) throw Stop{Status::unimplemented, refusals_of(part.measurements)};
  const std::string& impl = test_.manner.impl;
  std::string reason = fmt::format("{} has no candidate named like {}", device_->name(), impl);
  for (const std::string& extension : extension_names()) {
    if (impl.starts_with(extension) && !extension_status(extension).functional) {
      reason += ": " + extension_status(extension).reason;
    }
  }
  throw Stop{Status::unimplemented, reason};
}

void Job::run_parts() {
  for (Part& part : parts_) run_part(part);
}

void Job::run_part(Part& part) {
  int64_t workspace = 0;
  for (const Measurement& measurement : part.measurements) {
    if (measurement.runnable)
      workspace = std::max(workspace, measurement.runnable->workspace_bytes());
  }
  require_memory(*device_, bytes_for(part.problem) + static_cast<double>(workspace));
  TuningHarness harness(*device_, part.problem, std::move(part.expectation),
                        candidates_on(*device_));
  const Stopwatch watch;
  const Measurement* winner = choose(part, harness);
  result_.create_ms += 1e3 * watch.seconds();

  const auto is_wrong = [](const Measurement& measurement) {
    return measurement.verdict.wrong > 0;
  };
  const auto wrong = std::find_if(part.measurements.begin(), part.measurements.end(), is_wrong);
  if (winner == nullptr && wrong == part.measurements.end())
    throw Stop{Status::failed, refusals_of(part.measurements)};
  const Measurement& shown = winner != nullptr ? *winner : *wrong;
  if (result_.implementation.empty()) result_.implementation = shown.name;
  result_.verdict = shown.verdict;
  if (winner == nullptr) throw Stop{Status::failed};
  if (test_.manner.is_timed()) time(harness, *winner->runnable);
}

const Measurement* Job::choose(Part& part, TuningHarness& harness) {
  const bool is_verbose = test_.manner.verbosity > 0;
  const bool tunes = test_.manner.is_timed() && !part.is_remembered;
  const TuningGoal kind = !tunes || demands_.deterministic ? TuningGoal::first_right
                          : is_verbose                     ? TuningGoal::time_all
                                                           : TuningGoal::fastest;
  const Measurement* winner = autotune(harness, part.measurements, kind);
  if (tunes && winner != nullptr)
    WinnerNote(*device_, part.problem, demands_, part.candidates).write(*winner);

  const std::string account = fmt::format("{}: {}{}{}", describe(part.problem),
                                          winner != nullptr ? winner->name : "none is right",
                                          tunes                ? ", tuned"
                                          : part.is_remembered ? ", remembered"
                                                               : "",
                                          standings(part.measurements));
  log_line("select", account);
  if (is_verbose) result_.notes += account + "\n";
  for (const Measurement& measurement : part.measurements) {
    if (measurement.verdict.wrong == 0 || is_verbose) continue;
    result_.notes += fmt::format("ferry: case {}: {}: {}\n", test_.number, measurement.name,
                                 measurement.refusal);
  }
  return winner;
}

void Job::time(TuningHarness& harness, const Runnable& runnable) {
  const Manner& manner = test_.manner;
  // Runs are timed in batches, so that waiting for a GPU is a small part of each timing.
  const bool is_batched = !device_->is_host() && manner.fixed_runs == 0;
  const double batch = is_batched ? 2e-3 / harness.timer(runnable, 1)() : 1;
  const auto next = harness.timer(runnable, static_cast<int>(std::clamp(batch, 1.0, 100.0)));

  constexpr int64_t fewest_timings = 5;
  double least = INFINITY, most = 0, sum = 0;
  int64_t count = 0;
  const Stopwatch watch;
  while (manner.fixed_runs > 0 ? count < manner.fixed_runs
                               : count < fewest_timings || 1e3 * watch.seconds() < manner.most_ms) {
    const double ms = 1e3 * next();
    least = std::min(least, ms);
    most = std::max(most, ms);
    sum += ms;
    ++count;
  }
  result_.least_ms += least;
  result_.most_ms += most;
  result_.mean_ms += sum / static_cast<double>(count);
}

}  // namespace ferry::cli::bench
