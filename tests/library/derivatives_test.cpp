#include "support/comparing.hpp"

namespace ferry::testing {
namespace {

using T = const Tensor&;

TEST(Derivatives, GiveWholeMatrices) {
  on_every_target([](const Target& on) {
    const Tensor x = on.tensor({1, 2}, {2});
    EXPECT_TRUE(
        holds(on.prepare([](T y) { return jacobian([](T z) { return z * sum(z); }, y); })(x),
              {4, 1, 2, 5}));
    const auto cubic = [](T z) { return sum(z * z) * select(z, 0, 0); };
    EXPECT_TRUE(holds(on.prepare([&](T y) { return hessian(cubic, y); })(x), {6, 4, 4, 2}));
    EXPECT_TRUE(holds(on.prepare([&](T y) { return diag_hessian(cubic, y); })(x), {6, 2}));
  });
  const auto [value, back] = pullback(square, Tensor({3.F}, {1}));
  EXPECT_TRUE(holds(value, {9}));
  EXPECT_TRUE(holds(back(ones({1})), {6}));
  EXPECT_TRUE(holds(back(full({1}, 2)), {12}));
  EXPECT_TRUE(fails_with<ShapeError>([back = back] { back(ones({2})); }, {"[1]", "[2]"}));
}

TEST(Derivatives, FollowARuleOfYourOwn) {
  on_every_target([](const Target& on) {
    int calls = 0;
    const auto f = [&](T x) {
      return sum(custom_gradient(floor(x), {x, x * x}, [&](T g) {
        ++calls;
        return std::vector{g, 10 * g};
      }));
    };
    EXPECT_TRUE(
        holds(on.prepare([&](T x) { return gradient(f, x); })(on.tensor({1.5}, {1})), {31}));
    EXPECT_EQ(calls, 1);
  });
}

/// Has a parameter, a statistic and random numbers.
struct Noisy {
  Param w;
  State calls;
  ModeSwitch mode;
  FERRY_LAYER(w, calls, mode)

  Tensor operator()(T x) const {
    calls.set(calls + 1);
    return mode.is_training() ? tanh(matmul(x, w) * rand_like(x)) / calls : x;
  }
};

TEST(Recompute, ChangesNoResult) {
  on_every_target([](const Target& on) {
    const Noisy layer = to(Noisy{Param(randn({3, 3})), State(zeros({}))}, on.device);
    const Tensor input = randn({2, 3}).to(on.device);
    const auto run = [&](const auto& model, const Noisy& inner) {
      seed(1);
      return on.prepare([&](T x) {
        const auto [loss, gradients] = with_gradient([&] { return sum(model(model(x))); }, model);
        return Tensors{loss, gradients[inner.w], inner.calls, rand_like(x)};
      })(input);
    };
    const auto saving = recompute(recompute(clone(layer)));
    const Tensors expected = run(layer, layer);
    const Tensors found = run(saving, saving.layer.layer);
    for (size_t i = 0; i < found.size(); ++i)
      EXPECT_TRUE(is_close(found[i], expected[i], 1e-6)) << i;
    EXPECT_EQ(paths_of(saving), paths_of(layer));
  });
}

TEST(Recompute, KeepsOnlyTheInput) {
  core::Pool& pool = core::cpu::backend().pool();
  const auto deep = [](Tensor x) {
    for (int i = 0; i < 8; ++i) x = tanh(matmul(x, x));
    return x;
  };
  const Tensor x = randn({64, 64});
  const int64_t before = pool.usage().in_use;
  const ValueAndPullback kept = pullback(recompute(deep), x);
  EXPECT_EQ(pool.usage().in_use - before, x.elements() * 4);
  EXPECT_TRUE(is_close(kept.back(x), pullback(deep, x).back(x), 1e-5));
}

}  // namespace
}  // namespace ferry::testing
