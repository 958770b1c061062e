#include <gmock/gmock.h>
#include <omp.h>

#include <atomic>
#include <future>
#include <thread>

#include "platform/forks.hpp"
#include "support/model_checks.hpp"
#include "support/processes.hpp"

namespace ferry::testing {
namespace {

using Values = std::vector<double>;

/// oneDNN splits this sum by the number of threads, so its bits tell how many there were.
Values weight_gradient() {
  set_deterministic(true);
  const Tensor x = reshape(sin(arange(16 * 16 * 144).to(DType::f32)), {16, 16, 12, 12});
  const auto loss = [&](const Tensor& w) { return sum(sin(conv(x, w))); };
  const Tensor slope = gradient(loss, ones({16, 16, 3, 3}));
  set_deterministic(false);
  return values_of(slope);
}

class Forks : public ::testing::Test {
 protected:
  Forks() { set_threads(3); }
  ~Forks() override { set_threads(0); }
};

TEST_F(Forks, AChildFromBeforeAnyUseHasAllItsThreads) {
  // This style starts the program afresh.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto program = [] {
    in_child([] {
      EXPECT_EQ(sum(exp(zeros({1 << 20}))).item<float>(), 1 << 20);
      EXPECT_EQ(threads_in_process(), 3);
    });
    _exit(HasFailure() ? 1 : 0);
  };
  EXPECT_EXIT(program(), ::testing::ExitedWithCode(0), "");
}

TEST_F(Forks, ChildrenAndGrandchildrenKeepTheThreadsAndTheBits) {
  const Values expected = weight_gradient();
  in_child([&] {
    in_child([&] { EXPECT_EQ(weight_gradient(), expected); });
    EXPECT_EQ(weight_gradient(), expected);
    EXPECT_GE(threads_in_process(), 3);
    in_child([&] { EXPECT_EQ(weight_gradient(), expected); });
  });
}

TEST_F(Forks, TheProgramsOwnTeamDoesNotHangAChild) {
  std::thread([] {
    std::atomic<int> members = 0;
#pragma omp parallel num_threads(3)
    ++members;
    EXPECT_EQ(members, 3);
    in_child([] { EXPECT_EQ(sum(exp(zeros({1 << 20}))).item<float>(), 1 << 20); });
  }).join();
}

TEST_F(Forks, AChildCanRunWhatAnotherThreadWasRunning) {
  const Chain model = models::convnet({.input = {1, 8, 8}});
  test_mode(model);
  const Tensor x = randn({16, 1, 8, 8});
  const auto compiled = compile([&](const Tensor& batch) { return model(batch); });
  // A step leaves all the elements equal, unless it is cut off.
  const State count(zeros({1 << 16}));
  const auto step = compile([&](const Tensor& by) { count.set(count.value() + by); });
  const Values expected = values_of(model(x));
  const auto work = [&] {
    EXPECT_TRUE(holds(compiled(x), expected, 1e-4));
    EXPECT_TRUE(holds(model(x), expected, 1e-4));
    step(ones({}));
    EXPECT_EQ(rand({2}).elements(), 2);
  };
  work();
  const std::jthread other([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) work();
  });
  for (int child = 0; child < 10; ++child) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    in_child([&] {
      work();
      const Values counts = values_of(count.value());
      EXPECT_THAT(counts, ::testing::Each(counts[0]));
    });
  }
}

TEST_F(Forks, AChildCanCallAFunctionThatAnotherThreadIsIn) {
  std::promise<void> has_begun, may_end;
  const auto f = compile([&](const Tensor& x, bool waits) {
    if (waits) {
      has_begun.set_value();
      may_end.get_future().wait();
    }
    return x + 1;
  });
  const std::jthread other([&] { EXPECT_TRUE(holds(f(ones({1}), true), {2})); });
  has_begun.get_future().wait();
  in_child([&] { EXPECT_TRUE(holds(f(ones({1}), false), {2})); });
  may_end.set_value();
}

TEST_F(Forks, AChildFromTheMiddleOfALongOperationIsToldSo) {
  std::promise<void> has_begun, may_end;
  std::optional<Param> held(ones({2}));
  const std::jthread other([&] {
    const core::ForkGuard as_a_kernel_has;
    has_begun.set_value();
    may_end.get_future().wait();
  });
  has_begun.get_future().wait();
  in_child([&] {
    EXPECT_TRUE(fails_with([&] { held->set(ones({2})); }, {"after this fork"}));
    held.reset();
  });
  may_end.set_value();
}

TEST_F(Forks, AChildGoesOnWithALoadersLoopOrLeavesIt) {
  const DataLoader loader(Dataset(arange(12)), {.batch_size = 2, .parallel = true, .threads = 2});
  auto batch = std::optional(loader.begin());
  EXPECT_TRUE(holds((**batch).x, {0, 1}));
  const auto finish = [&] {
    for (double first = 2; ++*batch != loader.end(); first += 2) {
      EXPECT_TRUE(holds((**batch).x, {first, first + 1}));
    }
    batch.reset();
    EXPECT_EQ(loader.position().epoch, 1);
  };
  in_child(finish);
  in_child([&] { batch.reset(); });
  finish();
}

TEST_F(Forks, TheProgramsOpenMpSettingsSpoilNoResult) {
  set_threads(2 * omp_get_num_procs() + 1);
  const Values expected = weight_gradient();
  omp_set_dynamic(1);
  EXPECT_EQ(weight_gradient(), expected);
  EXPECT_TRUE(omp_get_dynamic());
  omp_set_dynamic(0);

  const int levels = omp_get_max_active_levels();
  omp_set_max_active_levels(0);
  const Values alone = weight_gradient();
  omp_set_max_active_levels(levels);
  set_threads(1);
  EXPECT_EQ(weight_gradient(), alone);
}

}  // namespace
}  // namespace ferry::testing
