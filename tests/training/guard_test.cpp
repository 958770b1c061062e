// No update replaces good numbers by ones that are not finite.

#include "training/checks.hpp"

namespace ferry::testing {
namespace {

using In = const Tensor&;

template <class Model>
::testing::AssertionResult is_still(const Model& model, const NamedTensors& before) {
  for (const auto& [name, value] : state(model)) {
    auto same = is_close(value, before.at(name), 0);
    if (!same) return same << ", in " << name;
  }
  return ::testing::AssertionSuccess();
}

/// At x = 1 the loss is finite, and only `first` has a gradient of NaN.
Tensor distance(const Pair& model, In x, In /*y*/) {
  return sqrt(sum(square(model.first - x))) + sum(model.second);
}

TEST(Guard, SkipsAGradientThatIsNotFinite) {
  const Rule rules[] = {Descent{},
                        Adam{},
                        OptimiserChain{ClipGrad{1}, Lion{}},
                        OptimiserChain{ClipNorm{1}, Momentum{}},
                        OptimiserChain{ClipGlobalNorm{1}, AdamW{.lambda = 0.1}},
                        OptimiserChain{AccumGrad{2}, Adam{}}};
  on_every_target([&](const Target& on) {
    for (const Rule& rule : rules) {
      const Pair model = to(Pair{}, on.device);
      const Optimiser optimiser = setup(rule, model, {.schedule = warmup(4)});
      const NamedTensors weights = state(model), moments = state(optimiser);
      const auto step =
          on.prepare([&](In x) { return train_step(distance, model, {x}, optimiser); });
      EXPECT_TRUE(holds(step(on.tensor({1}, {})), {2}));
      EXPECT_EQ(optimiser.skipped_updates(), 1);

      const std::vector<Batch> data = {{on.tensor({1}, {})}};
      EXPECT_TRUE(fails_with([&] { train(distance, model, data, optimiser, {on.compiled}); },
                             {"batch 0", "gradient", "not finite"}));
      EXPECT_TRUE(is_still(model, weights));
      EXPECT_TRUE(is_still(optimiser, moments));

      for (int i = 0; i < 2; ++i) step(on.tensor({3}, {}));
      EXPECT_LT(values_of(model.second)[0], 1);
      EXPECT_EQ(optimiser.skipped_updates(), 2);
    }
  });
}

TEST(Guard, SkipsAnUpdateThatWouldOverflow) {
  const struct {
    const char* name;
    Rule rule;
    float gradient;
    DType dtype;
  } cases[] = {
      {"an infinite gradient that clipping would hide", OptimiserChain{ClipGrad{}, Descent{}}, inf,
       DType::f32},
      {"the parameter", Descent{1e30}, 1e10, DType::f32},
      {"the second moment", Adam{}, 1e30, DType::f32},
      {"the parameter in its own dtype", Descent{100}, 1000, DType::f16},
      {"an update that is not due yet", OptimiserChain{AccumGrad{2}, Adam{}}, 1e30, DType::f32},
  };
  on_every_target([&](const Target& on) {
    for (const auto& [name, rule, gradient, dtype] : cases) {
      SCOPED_TRACE(name);
      const Pair model = to(dtype == DType::f16 ? f16(Pair{}) : Pair{}, on.device);
      const Optimiser optimiser = setup(rule, model);
      const NamedTensors weights = state(model), moments = state(optimiser);
      // One element of one parameter is at fault.
      on.prepare([&, optimiser = optimiser](In x) {
        const auto loss = [&] { return sum(model.first) + sum(x * model.second); };
        update(optimiser, model, with_gradient(loss, model).gradients);
      })(on.tensor({1, gradient}, {2}));
      EXPECT_TRUE(is_still(model, weights));
      EXPECT_TRUE(is_still(optimiser, moments));
      EXPECT_EQ(optimiser.skipped_updates(), 1);
    }
  });
}

TEST(Guard, SeesEveryElementOfManyParameters) {
  on_every_target(
      [](const Target& on) {
        std::vector<Param> model;
        int64_t elements = 0;
        for (int i = 0; i < 20; ++i) {
          const Shape shape = i == 7 ? Shape{3, 1001} : i == 8 ? Shape{4, 600} : Shape{i};
          model.emplace_back(zeros(shape).to(on.device));
          elements += shape.elements();
        }
        const Optimiser optimiser = setup(Momentum{.eta = 1, .rho = 0.5}, model);
        const auto step = on.prepare([&](In x) {
          const auto loss = [&] { return sum(x * destructure(model).flat); };
          update(optimiser, model, with_gradient(loss, model).gradients);
        });
        const Tensor slopes = f32(arange(elements));
        const std::vector<int64_t> places = {0, 20, 1500, 3023, 5423, elements - 1};
        for (const int64_t place : places) step(where(slopes == place, nan, slopes).to(on.device));
        EXPECT_EQ(optimiser.skipped_updates(), places.size());
        for (int i = 0; i < 2; ++i) step(slopes.to(on.device));
        Tensors found;
        for (const Param& param : model)
          found.push_back(reshape(cpu(param), {param.shape().elements()}));
        EXPECT_TRUE(is_close(concatenate(found), -2.5 * slopes, 0));
      },
      OpenCl::run);
}

TEST(Guard, SeesMoreParametersThanOneConcatenationTakes) {
  std::vector<Param> model;
  model.reserve(130);
  for (int i = 0; i < 130; ++i) model.emplace_back(zeros({1}));
  const Optimiser optimiser = setup(Descent{}, model);
  for (const int place : {0, 39, 40, 129}) {
    const auto loss = [&] {
      return sum(where(arange(130) == place, nan, 1) * destructure(model).flat);
    };
    update(optimiser, model, with_gradient(loss, model).gradients);
  }
  EXPECT_TRUE(is_close(destructure(model).flat, zeros({130}), 0));
}

struct Watchful {
  Param weight = Param(ones({}));
  State total = State(zeros({})), running_peak = State(zeros({})), mask = State(zeros({}));
  FERRY_LAYER(weight, total, running_peak, mask)
};

TEST(Guard, KeepsTheStatisticsOfASkippedStepAndThoseThatWouldBeSpoilt) {
  on_every_target([](const Target& on) {
    const Watchful model = to(Watchful{}, on.device);
    const Optimiser optimiser = setup(Descent{0}, model);
    const auto loss = [](const Watchful& m, In x, In y) {
      m.total.set(m.total + y);
      m.running_peak.set(abs(y));
      m.mask.set(-abs(y));
      return sqrt(square(m.weight - x));
    };
    const auto step = on.prepare([&](In x, In y) { train_step(loss, model, {x, y}, optimiser); });
    const auto after = [&](float x, float y) {
      step(on.tensor({x}, {}), on.tensor({y}, {}));
      return stack({cpu(model.total), cpu(model.running_peak), cpu(model.mask)});
    };
    EXPECT_TRUE(holds(after(0, 2), {2, 2, -2}));
    EXPECT_TRUE(holds(after(1, 3), {2, 2, -2}));
    EXPECT_TRUE(holds(after(0, nan), {2, 2, -2}));
    EXPECT_TRUE(holds(after(0, inf), {inf, 2, -inf}));
  });
}

TEST(Guard, LeavesAGradientToTheLossScaleWhileThatCanFall) {
  on_every_target([](const Target& on) {
    const Pair model = to(Pair{}, on.device);
    const Optimiser optimiser =
        setup(OptimiserChain{ClipNorm{}, Adam{}}, model, {.mixed_precision = DType::f16});
    const std::vector<Batch> data(40, {on.tensor({1}, {})});
    EXPECT_EQ(train(distance, model, data, optimiser, {on.compiled}), 2);
    EXPECT_EQ(optimiser.loss_scale(), 0x1p-24);
    EXPECT_EQ(optimiser.skipped_updates(), 0);
    EXPECT_TRUE(fails_with([&] { train(distance, model, data, optimiser, {on.compiled}); },
                           {"batch 0", "gradient"}));
    EXPECT_TRUE(is_still(model, state(Pair{})));

    // No loss scale mends an update that overflows.
    const Optimiser hasty = setup(Descent{1e38}, model, {.mixed_precision = DType::f16});
    stepper(on, model, hasty)(100);
    EXPECT_EQ(hasty.loss_scale(), 65536);
    EXPECT_EQ(hasty.skipped_updates(), 1);
  });
}

TEST(Guard, TrainsAroundTheInfinitiesOfAParameter) {
  const std::pair<Rule, double> cases[] = {{AdamW{.eta = 0.5}, 0.5},
                                           {AdamW{.eta = 0.5, .lambda = 0.5}, 0.25},
                                           {OptimiserChain{WeightDecay{1}, Descent{0}}, 1},
                                           {OptimiserChain{WeightDecay{1}, Momentum{0.25}}, 0.5}};
  on_every_target([&](const Target& on) {
    for (const auto& [rule, expected] : cases) {
      const Param w(on.tensor({1, -inf}, {2}));
      const Optimiser optimiser = setup(rule, w);
      on.prepare([&](In x) {
        update(optimiser, w, with_gradient([&] { return sum(relu(w + x)); }, w).gradients);
      })(on.tensor({0}, {}));
      EXPECT_TRUE(holds(w, {expected, -inf}));
      EXPECT_EQ(optimiser.skipped_updates(), 0);
    }
  });
}

TEST(Clipping, ShortensAGradientWhoseSquaresOverflow) {
  const std::pair<Rule, double> cases[] = {{ClipNorm{std::sqrt(2)}, 1},
                                           {ClipNorm{.omega = 1, .p = 1}, 0.5},
                                           {ClipNorm{.omega = std::cbrt(2), .p = 3}, 1},
                                           {ClipGlobalNorm{1}, 0.5}};
  on_every_target([&](const Target& on) {
    for (const auto& [clip, each] : cases) {
      for (const float gradient : {1e3F, 2e19F, 1e36F}) {
        const Pair model = to(Pair{}, on.device);
        stepper(on, model, setup(OptimiserChain{clip, Descent{1}}, model))(gradient);
        EXPECT_TRUE(holds(model.first, {1 - each, 1 - each})) << gradient;
      }
    }
  });
}

TEST(HalfModels, KeepStepsThatAreSmallerThanTheirRounding) {
  on_every_target([](const Target& on) {
    const Pair wide = to(Pair{}, on.device);
    const Adam rule = {.eta = 0x1p-13};
    for (const Pair& half : {f16(wide), bf16(wide)}) {
      for (const Optimiser& optimiser :
           {setup(rule, half), setup(rule, wide), f16(setup(rule, wide))}) {
        const Pair model = clone(half);
        const auto step = stepper(on, model, optimiser);
        // The gradient's square is 0 in f16.
        for (int i = 0; i < 64; ++i) step(0x1p-13);
        EXPECT_TRUE(holds(model.first, {1 - 0x1p-7, 1 - 0x1p-7}, 0));
      }
    }
  });
}

TEST(Schedules, GoOnFromARateThatWasScaled) {
  on_every_target([](const Target& on) {
    const Pair model = to(Pair{}, on.device);
    const Optimiser optimiser = setup(Descent{1}, model, {.schedule = linear_decay(4)});
    const auto step = stepper(on, model, optimiser);
    adjust(optimiser, "second", 2);
    for (int i = 0; i < 2; ++i) step(0);
    EXPECT_EQ(optimiser.eta(), 0.5);
    scale_eta(optimiser, 0.5);
    EXPECT_EQ(optimiser.eta(), 0.25);
    step();
    EXPECT_TRUE(holds(destructure(model).flat, {0.75, 0.75, 0.5, 0.5}));
    scale_eta(optimiser, "second", 4);
    EXPECT_EQ(optimiser.eta("first"), 0.125);
    EXPECT_EQ(optimiser.eta("second"), 1);
    EXPECT_TRUE(fails_with([&] { scale_eta(optimiser, nan); }, {"scale_eta", "nan"}));
  });
}

}  // namespace
}  // namespace ferry::testing
