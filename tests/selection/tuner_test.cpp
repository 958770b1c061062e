// The choice among candidates, checked with fakes that are slow, greedy, wrong or unwilling.

#include "autotune/tuner.hpp"

#include <gmock/gmock.h>

#include <set>

#include "base/disk_cache.hpp"
#include "base/interruption.hpp"
#include "compile/dispatch.hpp"
#include "platform/threads/threads.hpp"
#include "selection/fakes.hpp"
#include "support/scratch.hpp"

namespace ferry::core {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::internal::CaptureStderr;
using ::testing::internal::GetCapturedStderr;

class Tuning : public ::testing::Test {
 protected:
  Tuning() { setenv("FERRY_CACHE_DIR", cache.folder().c_str(), 1); }

  /// Like a device's list, it ends in a kernel that takes anything.
  CandidateSource source() {
    return [this](const Problem& problem) {
      if (problem.prologues.size() != 2) return cpu::candidates(problem);
      std::vector<Candidate> all;
      for (Fake& fake : fakes) all.push_back(fake.candidate());
      all.push_back(last_resort.candidate());
      return all;
    };
  }

  /// The winner's name; empty if there is none. Nothing but the disk carries over between calls.
  std::string winner(const Problem& problem = line(8), const Demands& demands = {}) {
    return name_of(tune(cpu::backend(), {&problem, 1}, demands, source(), budget)[0]);
  }

  int take_runs() {
    int runs = last_resort.runs->exchange(0);
    for (Fake& fake : fakes) runs += fake.runs->exchange(0);
    return runs;
  }

  std::vector<fs::path> entries() const {
    std::vector<fs::path> files;
    for (const auto& entry : fs::recursive_directory_iterator(cache.folder())) {
      if (entry.is_regular_file()) files.push_back(entry.path());
    }
    return files;
  }

  testing::Scratch cache;
  std::vector<Fake> fakes = {{.name = "slow", .is_slow = true}, {.name = "fast"}};
  Fake last_resort = {.name = "last", .is_slow = true};
  TuningBudget budget = 60;
};

TEST_F(Tuning, TheFastestWinsAndIsThenPreparedAloneAndNotRun) {
  EXPECT_EQ(winner(), "fast");
  EXPECT_GT(take_runs(), 0);
  EXPECT_EQ(winner(), "fast");
  EXPECT_EQ(take_runs(), 0);
  EXPECT_EQ(*fakes[0].preparations, 1);
  EXPECT_EQ(*fakes[1].preparations, 2);
}

TEST_F(Tuning, OnACrowdedCpuTheOrderDecidesBetweenCloseTimes) {
  // A thread that sleeps looks like one that waits for a processor.
  fakes = {{.name = "first", .is_slow = true}, {.name = "second", .is_slow = true}};
  for (int width = 3; width < 7; ++width) EXPECT_EQ(winner(line(width)), "first");
}

TEST_F(Tuning, ALongShotIsTriedOnlyAgainstAWinnerThatItCouldBeat) {
  fakes[1].least_seconds = 1000;
  EXPECT_EQ(winner(line(8)), "slow");
  EXPECT_EQ(*fakes[1].preparations, 0);
  fakes[1].least_seconds = 1e-9;
  EXPECT_EQ(winner(line(9)), "fast");
  take_runs();
  EXPECT_EQ(winner(line(9)), "fast");
  EXPECT_EQ(take_runs(), 0);
}

TEST_F(Tuning, TheLogShowsTimingsAndRefusals) {
  fakes.push_back({.name = "unwilling", .refuses = true});
  setenv("FERRY_LOG", "select", 1);
  CaptureStderr();
  winner();
  winner();
  const std::string log = GetCapturedStderr();
  unsetenv("FERRY_LOG");
  for (const char* part :
       {": fast, tuned", " us  slow", "unwilling refused: not today", ": fast, remembered"}) {
    EXPECT_THAT(log, HasSubstr(part));
  }
}

TEST_F(Tuning, RefusalsAndTheWorkspaceLimitLeadToTheLastCandidate) {
  fakes = {{.name = "unwilling", .refuses = true}, {.name = "greedy", .workspace = 1}};
  EXPECT_EQ(winner(line(3), {.workspace_limit = 1}), "greedy");
  EXPECT_EQ(winner(line(3), {.workspace_limit = 0}), "last");

  const RunnablePtr runnable = select(line(3), {.workspace_limit = 0}, source());
  alignas(buffer_alignment) float data[3][16] = {{1, 2, 3}, {1, 1}, {}};
  runnable->run(std::array<Buffer, 3>{{{data[0]}, {data[1]}, {data[2]}}}, {});
  EXPECT_THAT(std::span(data[2], 2), ::testing::ElementsAre(3, 5));
}

TEST_F(Tuning, TheLimitSparesWhatUnfusingNeeds) {
  Problem problem =
      with_epilogue(line(8), 1, [](ExprBuilder& b, Term sum, std::span<const Term> in) {
        return b.apply(ScalarOp::add, sum, in[0]);
      });
  EXPECT_GT(select(problem, {.workspace_limit = 0}, source())->workspace_bytes(), 0);
}

TEST_F(Tuning, AFailedAllocationMovesOn) {
  fakes = {{.name = "greedy", .workspace = int64_t{1} << 60}, {.name = "fast"}};
  EXPECT_EQ(winner(line(8), {.workspace_limit = INT64_MAX}), "fast");
}

TEST_F(Tuning, AWrongCandidateIsRejectedReportedOnceAndNeverRemembered) {
  for (const Fault fault :
       {Fault::spoils_last, Fault::skips_last, Fault::skips_one_inside, Fault::overruns}) {
    for (const Problem& problem : three_directions(DType::f32)) {
      const std::string name = "wrong-" + std::to_string(static_cast<int>(fault));
      fakes = {{.name = name, .fault = fault}};
      CaptureStderr();
      EXPECT_EQ(winner(problem), "last");
      EXPECT_THAT(GetCapturedStderr(), HasSubstr("rejected " + name));
      CaptureStderr();
      EXPECT_EQ(winner(problem), "last");
      EXPECT_EQ(GetCapturedStderr(), "");
    }
  }
}

TEST_F(Tuning, NothingIsRememberedIfNothingIsRight) {
  fakes.clear();
  last_resort.fault = Fault::spoils_last;
  CaptureStderr();
  winner();
  EXPECT_THAT(GetCapturedStderr(), HasSubstr("rejected last"));
  EXPECT_TRUE(entries().empty());
}

TEST_F(Tuning, DeterministicModeTakesTheFirstThatIsRightWithoutTiming) {
  fakes.insert(fakes.begin(), {.name = "spoiler", .fault = Fault::spoils_last});
  budget = 0;
  CaptureStderr();
  EXPECT_EQ(winner(line(8), {.deterministic = true}), "slow");
  GetCapturedStderr();
  EXPECT_EQ(take_runs(), 2);
}

TEST_F(Tuning, TheBudgetEndsItButNotTheMemoryOfWinners) {
  budget = 1e-3;
  int tuned = 0;
  for (int width = 100; width < 300; ++width) tuned += winner(line(width)).empty() ? 0 : 1;
  // Any one trial overruns this budget, since the slow candidates sleep for longer.
  EXPECT_LE(tuned, 1);

  budget = 60;
  winner();
  budget = 0;
  EXPECT_EQ(winner(), "fast");
}

TEST_F(Tuning, WhateverCouldChangeTheWinnerIsInTheKey) {
  const auto is_tuned_anew = [&](const Problem& problem, const Demands& demands) {
    winner(problem, demands);
    return take_runs() > 0;
  };
  EXPECT_TRUE(is_tuned_anew(line(8), {}));
  EXPECT_TRUE(is_tuned_anew(line(9), {}));
  EXPECT_TRUE(is_tuned_anew(line(8), {.allow_tf32 = true}));
  EXPECT_TRUE(is_tuned_anew(line(8), {.deterministic = true}));
  EXPECT_TRUE(is_tuned_anew(line(8), {.workspace_limit = 5}));
  EXPECT_FALSE(is_tuned_anew(line(8), {}));
  fakes[0].name = "slow-2.0";
  EXPECT_TRUE(is_tuned_anew(line(8), {}));
}

TEST_F(Tuning, AWinnerThatNowRefusesIsReplaced) {
  winner();
  fakes[0].is_slow = false;
  fakes[1].refuses = true;
  EXPECT_EQ(winner(), "slow");
  take_runs();
  EXPECT_EQ(winner(), "slow");
  EXPECT_EQ(take_runs(), 0);
}

TEST_F(Tuning, ADamagedOrUnwritableCacheChangesNothing) {
  winner();
  const fs::path entry = entries().at(0);
  const std::string whole = testing::contents_of(entry);
  CaptureStderr();
  for (const std::string& damaged :
       {std::string(), whole.substr(0, whole.size() - 1), std::string(whole.rbegin(), whole.rend()),
        whole.substr(0, whole.size() - 4) + "slow"}) {
    std::ofstream(entry, std::ios::binary) << damaged;
    EXPECT_EQ(winner(), "fast");
  }
  // Not even root can make a folder below a file.
  setenv("FERRY_CACHE_DIR", entry.c_str(), 1);
  EXPECT_EQ(winner(), "fast");
  EXPECT_EQ(GetCapturedStderr(), "");
}

TEST_F(Tuning, TheCacheKeepsToItsLimitAndLosesWhatWasUsedLongestAgo) {
  const std::string value(5000, 'x');
  for (int key = 0; key < 30; ++key) {
    write_cache("topic", std::to_string(key), value, 10 * value.size());
    for (const fs::path& entry : entries()) {
      fs::last_write_time(entry, fs::last_write_time(entry) - std::chrono::seconds(1));
    }
    EXPECT_EQ(read_cache("topic", "0"), value);
  }
  EXPECT_EQ(entries().size(), 9);
  EXPECT_EQ(read_cache("topic", "29"), value);
}

TEST_F(Tuning, EightAtOnceLeaveOneWholeEntry) {
  for_each_on_threads(8, 8, [&](size_t) { EXPECT_EQ(winner(), "fast"); });
  EXPECT_EQ(entries().size(), 1);
  take_runs();
  EXPECT_EQ(winner(), "fast");
  EXPECT_EQ(take_runs(), 0);
}

/// Does `work` stop when it is told to, at the check of that number?
bool is_interrupted_at(int check, const std::function<void()>& work) {
  set_interrupt_check([](void* left) { return --*static_cast<int*>(left) == 0 ? 1 : 0; }, &check);
  bool has_stopped = false;
  try {
    work();
  } catch (const Interruption&) {
    has_stopped = true;
  }
  set_interrupt_check(nullptr, nullptr);
  EXPECT_EQ(has_stopped, check <= 0);
  return has_stopped;
}

TEST_F(Tuning, AnInterruptionAnywhereKeepsOnlyFinishedChoices) {
  const std::array problems = {line(8), line(9)};
  const auto tune_both = [&] { tune(cpu::backend(), problems, {}, source(), budget); };
  std::set<size_t> kept;
  for (int check = 1; is_interrupted_at(check, tune_both); ++check) {
    kept.insert(entries().size());
    for (const Problem& problem : problems) EXPECT_EQ(winner(problem), "fast");
    for (const fs::path& entry : entries()) fs::remove(entry);
  }
  EXPECT_THAT(kept, ::testing::ElementsAre(0, 1));
}

TEST_F(Tuning, EagerUseTunesOnlyWhatRecursAndMatters) {
  const auto run = [](int64_t size, int calls, const Demands& demands) {
    const Operand matrix{DType::f32, row_major_layout({size, size})};
    const Memory memory = cpu::backend().pool().allocate(2 * matrix.buffer_bytes());
    std::fill_n(static_cast<float*>(memory.get()), size * size, 1);
    const Buffer ones{memory.get()};
    const Buffer result = ones + matrix.buffer_bytes();
    for (int call = 0; call < calls; ++call) {
      run_primitive(cpu::backend(), Matmul{}, std::array{matrix, matrix}, matrix,
                    std::array{ones, ones, result}, demands);
      EXPECT_EQ(*static_cast<float*>(result.address()), size);
    }
  };
  run(16, 10, {});
  run(128, 10, {.deterministic = true});
  run(128, 3, {});
  EXPECT_TRUE(entries().empty());
  EXPECT_TRUE(is_interrupted_at(1, [&] { run(128, 1, {}); }));
  EXPECT_TRUE(entries().empty());
  run(128, 2, {});
  EXPECT_EQ(entries().size(), 1);
}

}  // namespace
}  // namespace ferry::core
