#include <thread>

#include "support/comparing.hpp"

namespace ferry::testing {
namespace {

using T = const Tensor&;

TEST(BadIndices, AreErrorsThatNameTheOperationAndTheValue) {
  const struct {
    std::function<Tensor(T, T)> f;
    std::vector<std::string> message;
  } cases[] = {
      {[](T x, T i) { return gather(x, i); }, {"gather", "index 7", "size 2"}},
      {[](T x, T i) { return take_along_axis(x, unsqueeze(i, 1), 1); }, {"take_along_axis", "7"}},
      {[](T x, T i) { return scatter(x, i, 4); }, {"scatter", "index 7", "size 4"}},
      {[](T /*x*/, T i) { return one_hot(i, 3); }, {"one_hot", "found 7"}},
      {[](T x, T i) { return logit_cross_entropy(x, i); }, {"logit_cross_entropy", "found 7"}},
      {[](T x, T i) { return update_slice(x, 0, max(i), slice(x, 0, {1})); },
       {"update_slice", "7"}},
      {[](T x, T i) {
         return scan([&](T at, T total) { return std::pair(total, total + gather(x, at)); }, i,
                     select(x, 0, 0))
             .state;
       },
       {"gather", "index 7"}},
  };
  on_every_target([&](const Target& on) {
    const Tensor x = on.tensor({1, 2, 3, 4, 5, 6}, {2, 3});
    for (const auto& one : cases) {
      const auto f = on.prepare(one.f);
      EXPECT_TRUE(fails_with(
          [&] {
            values_of(f(x, on.tensor<int64_t>({0, 7}, {2})));
          },
          one.message));
      const Tensor good = on.tensor<int64_t>({0, 1}, {2});
      EXPECT_TRUE(is_close(f(x, good), one.f(cpu(x), cpu(good)), 1e-6));
    }
  });
}

TEST(BadIndices, ChangeNoWeightAndNoStatistic) {
  on_every_target(
      [](const Target& on) {
        const Chain model = to(Chain{Embedding(5, 3), Dense(3, 2)}, on.device);
        const Optimiser optimiser = setup(Adam{}, model);
        const State steps(on.tensor({0}, {1}));
        const auto step = on.prepare([&](T tokens, T labels) {
          const auto [loss, gradients] = with_gradient(
              [&] { return logit_cross_entropy(model(tokens), labels, {.ignore = -100}); }, model);
          update(optimiser, model, gradients);
          steps.set(steps + 1);
          return loss;
        });
        const auto pair = [&](int64_t a, int64_t b) { return on.tensor<int64_t>({a, b}, {2}); };
        const auto all = [&] {
          std::vector<std::vector<double>> values = {values_of(steps)};
          for (const NamedTensors& part : {state(model), state(optimiser)}) {
            for (const auto& [name, tensor] : part) values.push_back(values_of(tensor));
          }
          return values;
        };
        EXPECT_NO_THROW(values_of(step(pair(0, -5), pair(1, -100))));
        const auto before = all();
        EXPECT_TRUE(fails_with([&] { values_of(step(pair(0, 5), pair(1, 0))); }, {"index 5"}));
        EXPECT_TRUE(fails_with([&] { values_of(step(pair(0, 1), pair(-1, 0))); }, {"found -1"}));
        EXPECT_EQ(all(), before);
        step(pair(0, 1), pair(1, 0));
        EXPECT_TRUE(holds(steps, {2}));
      },
      OpenCl::run);
}

TEST(BadIndices, StopASliceUpdateThatIsSetAfterThem) {
  on_every_target([](const Target& on) {
    const State cache(on.tensor({0, 0}, {2}));
    const auto f = on.prepare([&](T x, T i) {
      const Tensor next = update_slice(cache, 0, 1, x);
      Tensor picked = gather(next, i);
      cache.set(next);
      return picked;
    });
    const auto at = [&](int64_t i) { return f(on.tensor({5}, {1}), on.tensor<int64_t>({i}, {1})); };
    EXPECT_TRUE(fails_with([&] { values_of(at(9)); }, {"index 9"}));
    EXPECT_TRUE(holds(cache, {0, 0}));
    EXPECT_TRUE(holds(at(1), {5}));
    EXPECT_TRUE(holds(cache, {0, 5}));
  });
}

TEST(BadIndices, AreTheErrorOfTheThreadThatMadeThem) {
  for (const Device& device : devices()) {
    const Tensor x = Tensor({1.f, 2.f}, {2}).to(device);
    const auto f = compile_pure([&](T i) { return gather(x, i); });
    const auto at = [&](int64_t i) { return f(full({1}, i, DType::i64).to(device)); };
    const auto meet_and_wait = [&] {
      const Tensor bad = at(2);
      std::jthread([&] { EXPECT_TRUE(holds(at(1), {2})); }).join();
      values_of(bad);
    };
    EXPECT_TRUE(fails_with(meet_and_wait, {"index 2"}));
    std::jthread([&] { EXPECT_TRUE(fails_with([&] { values_of(at(-3)); }, {"index -3"})); }).join();
    EXPECT_TRUE(holds(at(0), {1}));
  }
}

}  // namespace
}  // namespace ferry::testing
