#include <random>
#include <thread>

#include "support/comparing.hpp"
#include "support/plans_made.hpp"

namespace ferry::testing {
namespace {

using T = const Tensor&;

struct Weights {
  Param w;
  ModeSwitch mode;
  FERRY_LAYER(w, mode)
};

/// A seeded tangle of operations on 4 by 4 matrices, which also sets its cells from them.
Tensors tangle(unsigned number, const Tensor& x, const std::vector<State>& cells) {
  std::mt19937 random(number);
  Tensors made = {x};
  made.insert(made.end(), cells.begin(), cells.end());
  const auto any = [&] {
    return made[random() % 2 == 0 ? made.size() - 1 - random() % 3 : random() % made.size()];
  };
  for (int step = 0; step < 14; ++step) {
    const Tensor a = any();
    const Tensor b = any();
    const ReduceOptions along{.axis = random() % 2, .keep_axes = true};
    switch (random() % 14) {
      case 0: made.push_back(transpose(a)); break;
      case 1: made.push_back(flip(a, 1) * b); break;
      case 2: made.push_back(tanh(matmul(a, b))); break;
      case 3: made.push_back(b - mean(a, along)); break;
      case 4: made.push_back(broadcast_to(max(a * b, along) + var(a, along), {4, 4})); break;
      case 5: made.push_back(reshape(transpose(reshape(a, {2, 8})), {4, 4})); break;
      case 6: made.push_back(slice(a, 0, {1, 2}) * b); break;
      case 7:
        made.push_back(gradient(
            [&](T y) {
              return sum(max_pool(reshape(y * b, {1, 1, 4, 4}), {2, 2}));
            },
            a));
        break;
      case 10: made.push_back(concatenate({slice(a, 1, {1}), slice(b, 1, {0, 1}) * 2}, 1)); break;
      case 11: made.push_back(cumsum(a + b, 0) / 4); break;
      case 8:
      case 9: cells[random() % cells.size()].set(a); break;
      default: made.push_back(sin(a + b));
    }
  }
  return {any(), any()};
}

void check_tangles(const Device& device, unsigned count) {
  for (unsigned number = 0; number < count; ++number) {
    SCOPED_TRACE(::testing::Message() << "tangle " << number << " on " << device.name());
    seed(number);
    std::vector<State> eager;
    std::vector<State> planned;
    for (int i = 0; i < 3; ++i) {
      const Tensor initial = randn({4, 4}, DType::f64);
      eager.emplace_back(initial.to(reference_device()));
      planned.emplace_back(initial.to(device));
    }
    const auto step = compile([&](T x) { return tangle(number, x, planned); });
    for (int call = 0; call < 2; ++call) {
      const Tensor x = randn({4, 4}, DType::f64);
      const Tensors expected = tangle(number, x.to(reference_device()), eager);
      const Tensors found = step(x.to(device));
      for (size_t i = 0; i < found.size(); ++i) ASSERT_TRUE(is_close(found[i], expected[i], 1e-9));
      for (size_t i = 0; i < eager.size(); ++i) ASSERT_TRUE(is_close(planned[i], eager[i], 1e-9));
    }
  }
}

TEST(Compile, RandomProgramsAgreeWithEagerOnes) {
  check_tangles(reference_device(), 300);
  for (const Device& device : devices()) {
    if (has_f64(device))
      check_tangles(device, device == Device() ? 100 : compiles_slowly(device) ? 1 : 10);
  }
}

TEST(Compile, NeverChangesATensor) {
  on_every_target(
      [](const Target& on) {
        const State total(on.tensor({1, 2}, {2}));
        const auto add = on.prepare([&](T x) {
          Tensor before = total;
          total.set(before + x);
          return before;
        });
        const Tensor held = total;
        const Tensor first = add(held);
        const Tensor view = flip(total, 0);
        const Tensor second = add(held);
        add(total);
        EXPECT_TRUE(holds(held, {1, 2}));
        EXPECT_TRUE(holds(first, {1, 2}));
        EXPECT_TRUE(holds(view, {4, 2}));
        EXPECT_TRUE(holds(second, {2, 4}));
        EXPECT_TRUE(holds(total, {6, 12}));
      },
      OpenCl::run);
}

TEST(Compile, FollowsCellsAndModes) {
  Weights model{Param(full({}, 2))};
  const auto f = compile([&](T x) { return model.mode.is_training() ? x + model.w : x * model.w; });
  EXPECT_TRUE(holds(f(full({1}, 3)), {6}));
  model.w.set(full({}, 4));
  EXPECT_TRUE(holds(f(full({1}, 5)), {20}));
  EXPECT_TRUE(holds(f(ones({2})), {4, 4}));
  train_mode(model);
  EXPECT_TRUE(holds(f(full({1}, 5)), {9}));

  const Weights old = model;
  model = clone(model);
  model.w.set(full({}, 10));
  EXPECT_TRUE(holds(f(full({1}, 5)), {15}));
  EXPECT_TRUE(holds(old.w, {4}));
}

TEST(Compile, FollowsModelsThatAreSwapped) {
  Chain a{Dense(1, 1, {.init = ones})};
  Chain b{Dense(1, 1, {.init = zeros})};
  const auto f = compile([&](T x) { return a(x); });
  EXPECT_TRUE(holds(f(ones({1, 1})), {1}));
  std::swap(a, b);
  EXPECT_TRUE(holds(f(ones({1, 1})), {0}));
}

TEST(Compile, KeepsItsPlansWhenLayersAreCopiedInside) {
  const auto model = recompute(Dense(1, 1));
  const auto f = compile([&](T x) { return model(x); });
  const auto alternate = [&] {
    for (int call = 0; call < 4; ++call) f(ones({1 + call % 2, 1}));
  };
  EXPECT_EQ(plans_made(alternate).size(), 2);
}

TEST(Compile, TakesAVectorOfAnyLength) {
  const auto joined = compile([](const Tensors& parts) { return 2 * concatenate(parts); });
  EXPECT_TRUE(holds(joined(Tensors{ones({1})}), {2}));
  EXPECT_TRUE(holds(joined(Tensors{ones({1}), zeros({2})}), {2, 0, 0}));
}

TEST(Compile, NestsInGradientsAndInItself) {
  const auto cube = compile([](T x) { return x * x * x; });
  EXPECT_TRUE(holds(gradient(cube, full({}, 2)), {12}));
  EXPECT_TRUE(holds(compile([&](T x) { return cube(x) + 1; })(full({}, 2)), {9}));
  EXPECT_TRUE(holds(gradient(sum, ones({2})), {1, 1}));
}

TEST(Compile, SaysWhatCannotBeDoneInside) {
  const Tensor x = ones({1});
  EXPECT_TRUE(fails_with([&] { compile([](T y) { return y * y.item<float>(); })(x); },
                         {"Cannot read", "Return it"}));
  EXPECT_TRUE(fails_with([&] { compile([](T y) { return y.to(reference_device()); })(x); },
                         {"Cannot move"}));
  Tensor escaped;
  const auto throws = compile([&](T y) { return (escaped = y + 1).item<float>(); });
  EXPECT_THROW(throws(x), Error);
  EXPECT_TRUE(fails_with([&] { escaped * 2; }, {"placeholder"}));
  const Pointwise captures([&](T y) { return y * x; });
  EXPECT_TRUE(fails_with([&] { captures(x); }, {"one more argument"}));
}

TEST(Compile, CallsFromManyThreadsTakeTurns) {
  for (const Device& device : devices()) {
    const State count(zeros({1}).to(device));
    const auto add = compile([&](T x) { count.set(count + x); });
    const Tensor one = ones({1}).to(device);
    {
      std::vector<std::jthread> threads;
      threads.reserve(8);
      for (int thread = 0; thread < 8; ++thread) {
        threads.emplace_back([&] {
          for (int call = 0; call < 25; ++call) {
            const Tensor seen = count;
            const auto before = seen.item<float>();
            add(one);
            EXPECT_EQ(seen.item<float>(), before);
          }
        });
      }
    }
    EXPECT_TRUE(holds(count, {200}));
  }
}

TEST(Gradients, FollowOnlyWhatIsReadInside) {
  const Weights model{Param(full({}, 3))};
  const Tensor before = model.w;
  const auto [value, gradients] = with_gradient([&] { return model.w * before; }, model);
  EXPECT_TRUE(holds(gradients[model.w], {3}));

  const auto unused = with_gradient([&] { return before * 2; }, model).gradients;
  EXPECT_FALSE(unused.contains(model.w));
  EXPECT_TRUE(fails_with([&] { unused[model.w]; }, {"'w'", "No gradient"}));
  EXPECT_TRUE(fails_with<ShapeError>([] { gradient([](T x) { return x; }, ones({2})); },
                                     {"[2]", "sum or mean"}));
}

TEST(Gradients, PassThroughLongChainsAndOtherDevices) {
  const auto chain = [](Tensor x) {
    for (int step = 0; step < 10000; ++step) x = x + 1e-4 * x;
    return x.to(reference_device());
  };
  EXPECT_TRUE(holds(gradient(chain, ones({}, DType::f64)), {std::pow(1.0001, 10000)}));
}

}  // namespace
}  // namespace ferry::testing
