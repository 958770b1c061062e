#include <latch>
#include <thread>

#include "support/comparing.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

TEST(Threads, EightSharingAModelGetTheSerialResults) {
  for (const Device& device : devices()) {
    if (compiles_slowly(device)) continue;
    const Chain model = to(models::convnet({.input = {1, 8, 8}}), device);
    test_mode(model);
    const auto compiled = compile([&](const Tensor& x) { return model(x); });
    const Tensor x = randn({16, 1, 8, 8}).to(device);
    const auto slope = [&] { return gradient([&](const Tensor& y) { return sum(model(y)); }, x); };
    const Tensor expected = model(x);
    const Tensor expected_slope = slope();

    std::vector<std::jthread> threads;
    threads.reserve(8);
    for (int thread = 0; thread < 8; ++thread) {
      threads.emplace_back([&] {
        for (int call = 0; call < 3; ++call) {
          EXPECT_TRUE(is_close(model(x), expected, 1e-5));
          EXPECT_TRUE(is_close(compiled(x), expected, 1e-5));
          EXPECT_TRUE(is_close(slope(), expected_slope, 1e-5));
          EXPECT_EQ(rand_like(x).shape(), x.shape());
        }
      });
    }
  }
}

TEST(Threads, ALoadDuringServingGivesTheOldAnswerOrTheNew) {
  for (const Device& device : devices()) {
    if (compiles_slowly(device)) continue;
    const auto network = [&] {
      return to(Chain{Dense(32, 32), LayerNorm(32), Dense(32, 32), tanh, Dense(32, 4)}, device);
    };
    const Scratch scratch;
    const Tensor x = randn({12, 32}).to(device);
    Tensors answers;
    for (const char* name : {"0", "1"}) {
      const Chain version = network();
      save(version, scratch.path(name));
      answers.push_back(version(x));
    }
    Chain model = network();
    load(model, scratch.path("0"));
    const auto serve = compile([&](const Tensor& rows) { return model(rows); });
    std::atomic<int> running = 3;
    std::vector<std::jthread> threads(3);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int call = 0; call < 150; ++call) {
          const auto first = [&](const Tensor& all) { return slice(all, 0, {0, 1 + call % 12}); };
          const Tensor y = serve(first(x));
          EXPECT_TRUE(is_close(y, first(answers[0]), 1e-2) || is_close(y, first(answers[1]), 1e-2));
        }
        --running;
      });
    }
    for (int turn = 1; running > 0; ++turn) load(model, scratch.path(std::to_string(turn % 2)));
  }
}

TEST(Threads, RunOneFunctionSideBySide) {
  std::latch both_inside(2);
  const auto f = compile([&](const Tensor& x) {
    both_inside.arrive_and_wait();
    return x * 2;
  });
  const std::jthread other([&] { EXPECT_TRUE(holds(f(ones({2})), {2, 2})); });
  EXPECT_TRUE(holds(f(ones({1})), {2}));
}

TEST(Threads, NeverRepeatEachOthersRandomNumbers) {
  for (const Device& device : devices()) {
    if (compiles_slowly(device)) continue;
    const auto draw = [](const Tensor& like) { return rand_like(like); };
    const std::function<Tensor(const Tensor&)> ways[] = {draw, compile(draw), compile_pure(draw)};
    const Tensor like = zeros({4}).to(device);
    std::vector<std::vector<double>> drawn(600);
    {
      std::vector<std::jthread> threads(6);
      for (size_t thread = 0; thread < threads.size(); ++thread) {
        threads[thread] = std::jthread([&, thread] {
          for (size_t call = thread; call < drawn.size(); call += 6)
            drawn[call] = values_of(ways[thread % 3](like));
        });
      }
    }
    EXPECT_EQ(std::set(drawn.begin(), drawn.end()).size(), drawn.size());
  }
}

}  // namespace
}  // namespace ferry::testing
