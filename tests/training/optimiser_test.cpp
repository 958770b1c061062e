#include "training/checks.hpp"

namespace ferry::testing {
namespace {

void expect_steps(const Rule& rule, const std::vector<double>& weights) {
  on_every_target([&](const Target& on) {
    const Tied model = to(Tied{}, on.device);
    const auto step = stepper(on, model, setup(rule, model));
    for (const double weight : weights) {
      step();
      EXPECT_TRUE(holds(model.outer, {weight}, 2e-6));
    }
  });
}

TEST(Rules, UpdateATiedParameterOnce) {
  expect_steps(Descent{.eta = 0.1}, {2.4, 1.92, 1.536});
  expect_steps(Momentum{.eta = 0.1}, {2.4, 1.38, 0.186});
  expect_steps(Adam{.eta = 0.1}, {2.9, 2.8001027, 2.7003815});
  expect_steps(Adam{.eta = 0.1, .beta = {0, 0}}, {2.9, 2.8, 2.7});
}

TEST(Rules, FollowTheirRecordedPaths) {
  const Descent descent;
  const Adam adam = {.eta = 0.1};
  const std::vector<std::pair<std::string, Rule>> rows = {
      {"Descent", descent},
      {"Momentum", Momentum{}},
      {"Nesterov", Nesterov{.eta = 0.1}},
      {"Rprop", Rprop{.eta = 0.1, .gamma = {0.02, 0.13}}},
      {"RMSProp", RMSProp{.eta = 0.1}},
      {"RMSProp, centred", RMSProp{.eta = 0.1, .centred = true}},
      {"AdaGrad", AdaGrad{.epsilon = 0.01}},
      {"AdaDelta", AdaDelta{.epsilon = 0.01}},
      {"Adam", adam},
      {"Adam", AdamW{.eta = 0.1}},
      {"Adam", MixedPrecision(adam)},
      {"AdamW", AdamW{.eta = 0.1, .lambda = 0.05}},
      {"AdamW, uncoupled", AdamW{.eta = 0.1, .lambda = 0.05, .couple = false}},
      {"AdaMax", AdaMax{.eta = 0.1, .epsilon = 0}},
      {"RAdam", RAdam{.eta = 0.1}},
      {"RAdam(0.9)", RAdam{.eta = 0.1, .beta = {0.9, 0.9}}},
      {"AMSGrad", AMSGrad{.eta = 0.1, .beta = {0.9, 0.5}}},
      {"NAdam", NAdam{.eta = 0.1}},
      {"OAdam", OAdam{.eta = 0.1}},
      {"AdaBelief", AdaBelief{.eta = 0.1, .epsilon = 1e-4}},
      {"Lion", Lion{.eta = 0.1}},
      {"WeightDecay", OptimiserChain{WeightDecay{0.2}, adam}},
      {"SignDecay", OptimiserChain(SignDecay{0.2}, descent)},
      {"ClipGrad", OptimiserChain{OptimiserChain{ClipGrad{0.5}, ClipGrad{}}, descent}},
      {"ClipNorm", OptimiserChain{ClipNorm{2.5}, descent}},
      {"ClipNorm(1)", OptimiserChain{ClipNorm{.omega = 5, .p = 1}, descent}},
      {"ClipNorm(inf)", OptimiserChain{ClipNorm{.omega = 2, .p = inf}, descent}},
      {"ClipGlobalNorm", OptimiserChain{ClipGlobalNorm{3.5}, descent}},
      {"AccumGrad", OptimiserChain{AccumGrad{3}, adam}},
  };
  for (const auto& row : rows) {
    SCOPED_TRACE(row.first);
    const auto check = [&](const Target& on, DType dtype, double tolerance) {
      const Tensors start = split(recorded("rules.start").to(on.device, dtype), {6, 4});
      const std::vector<Param> model = {Param(reshape(start[0], {2, 3})), Param(start[1])};
      const Optimiser optimiser = setup(row.second, model);
      const auto step = on.prepare([&](const Tensor& target) {
        const auto loss = [&] { return sum(square(destructure(model).flat - target)) / 2; };
        update(optimiser, model, with_gradient(loss, model).gradients);
      });
      Tensors path;
      for (const Tensor& target : unstack(recorded("rules.targets"))) {
        step(target.to(on.device, dtype));
        path.push_back(concatenate({reshape(cpu(model[0]), {6}), cpu(model[1])}));
      }
      EXPECT_TRUE(is_close(stack(path), recorded("rules." + row.first), tolerance));
    };
    on_every_target([&](const Target& on) { check(on, DType::f32, 3e-6); },
                    sampled(row.first, {"AccumGrad"}));
    // PyTorch adds 1e-6 to the norm that it clips by.
    check({Device(), false}, DType::f64,
          row.first.find("Norm") != std::string::npos ? 1e-6 : 1e-10);
  }
}

TEST(Rules, RefuseBadSettings) {
  const std::vector<std::pair<Rule, std::string>> rows = {
      {Momentum{.rho = 2}, "rho"},      {RMSProp{.epsilon = -1}, "epsilon"},
      {Lion{.beta = {1, 0}}, "beta"},   {Rprop{.gamma = {2, 1}}, "gamma"},
      {AdamW{.lambda = nan}, "lambda"}, {ClipNorm{.p = 0}, "p of 1"},
      {ClipGrad{-1}, "delta"},          {AccumGrad{0}, "n of 1"}};
  for (const auto& row : rows) {
    EXPECT_TRUE(fails_with([&] { (void)setup(row.first, Pair{}); }, {row.second}));
  }
  EXPECT_TRUE(fails_with([] { adjust(setup(AdaDelta{}, Pair{}), 0.1); }, {"no learning rate"}));
  EXPECT_TRUE(
      fails_with([] { (void)setup(Adam{}, Pair{}, {.mixed_precision = DType::i8}); }, {"i8"}));
}

TEST(Rules, ClipNormThrowsAtANormThatIsNotFinite) {
  const Pair model;
  const auto step = [&](bool throws) {
    const Rule rule = OptimiserChain{ClipNorm{.throws = throws}, Descent{}};
    stepper({Device(), false}, model, setup(rule, model))(inf);
  };
  EXPECT_TRUE(fails_with([&] { step(true); }, {"ClipNorm", "inf"}));
  EXPECT_TRUE(holds(model.first, {1, 1}));
  step(false);
  EXPECT_TRUE(holds(model.first, {1, 1}));
}

TEST(Schedules, RunOnTheDevice) {
  const std::vector<std::pair<std::string, Schedule>> rows = {
      {"step_decay", step_decay(3)},
      {"exponential_decay", exponential_decay(4, 0.5)},
      {"linear_decay", linear_decay(8, 0.1)},
      {"cosine_decay", cosine_decay(11, 0.1)},
      {"cosine_restarts", cosine_restarts(5)},
      {"warmup", warmup(4)},
      {"one_cycle", one_cycle(12)}};
  on_every_target([&](const Target& on) {
    for (const auto& [name, schedule] : rows) {
      SCOPED_TRACE(name);
      const Pair model = to(Pair{}, on.device);
      const Optimiser optimiser = setup(Descent{.eta = 0.5}, model, {.schedule = schedule});
      const auto step = stepper(on, model, optimiser);
      double weight = 1;
      for (const double factor : values_of(recorded("schedules." + name))) {
        EXPECT_NEAR(optimiser.eta(), factor / 2, 1e-6);
        step();
        weight -= factor / 2;
        EXPECT_TRUE(holds(model.first, {weight, weight}, 3e-6));
      }
    }
  });
  const Tensor t({0.f, 2.f, 4.f, 6.f, 100.f}, {5});
  EXPECT_TRUE(holds(warmup(2, cosine_decay(4))(t), {0.5, 1, 0.5, 0, 0}));
  EXPECT_TRUE(fails_with([] { cosine_decay(0); }, {"cosine_decay", "one step"}));
}

TEST(Schedules, CountAccumulatedGradientsAsOneUpdate) {
  on_every_target([](const Target& on) {
    const Pair model = to(Pair{}, on.device);
    const auto step = stepper(
        on, model,
        setup(OptimiserChain{AccumGrad{2}, Descent{1}}, model, {.schedule = step_decay(1, 0.5)}));
    for (const double weight : {1.0, 0.0, 0.0, -0.5, -0.5, -0.75}) {
      step();
      EXPECT_TRUE(holds(model.first, {weight, weight}));
    }
  });
}

TEST(Optimiser, FreezesAndThawsParts) {
  on_every_target([](const Target& on) {
    const Pair model = to(Pair{}, on.device);
    const Optimiser optimiser = setup(Adam{.eta = 0.25}, model);
    const auto step = stepper(on, model, optimiser);
    freeze(optimiser, model.second);
    step();
    step();
    EXPECT_TRUE(holds(destructure(model).flat, {0.5, 0.5, 1, 1}));
    // The second starts its bias correction from its own first update.
    thaw(optimiser);
    freeze(optimiser, "first");
    step();
    EXPECT_TRUE(holds(destructure(model).flat, {0.5, 0.5, 0.75, 0.75}));
    freeze(optimiser);
    step();
    thaw(optimiser, "first");
    step();
    EXPECT_TRUE(holds(destructure(model).flat, {0.25, 0.25, 0.75, 0.75}));
  });
}

TEST(Optimiser, FreezesATiedParameterUnderEitherName) {
  const Tied model;
  const Optimiser optimiser = setup(Descent{}, model);
  freeze(optimiser, "outer");
  const auto loss = [&] { return model(ones({})); };
  update(optimiser, model, with_gradient(loss, model).gradients);
  EXPECT_TRUE(holds(model.inner, {3}));
  EXPECT_FALSE(with_gradient(loss, model, optimiser).gradients.contains(model.inner));
}

TEST(Optimiser, AdjustsPartsAndKeepsTheirMoments) {
  on_every_target([](const Target& on) {
    const Pair model = to(Pair{}, on.device);
    const Optimiser optimiser = setup(OptimiserChain{WeightDecay{0}, Momentum{0.5, 0.5}}, model);
    const auto step = stepper(on, model, optimiser);
    step();
    adjust(optimiser, "second", 0.25);
    step();
    EXPECT_TRUE(holds(destructure(model).flat, {-0.25, -0.25, 0, 0}));
    EXPECT_EQ(optimiser.eta("first"), 0.5);
    EXPECT_EQ(optimiser.eta(model.second), 0.25);
    adjust(optimiser, "first", WeightDecay{4});
    adjust(optimiser, "second", Momentum{.eta = 1, .rho = 1});
    step();
    EXPECT_TRUE(holds(destructure(model).flat, {-0.625, -0.625, -1.5, -1.5}));
  });
}

TEST(Optimiser, TakesItsSettingsThroughAMove) {
  const Pair model;
  const Optimiser original = setup(Descent{}, model);
  freeze(Optimiser(original), "first");
  const Optimiser moved = clone(original);
  thaw(original);
  freeze(original, "second");
  stepper({Device(), false}, model, moved)();
  EXPECT_TRUE(holds(destructure(model).flat, {1, 1, 0.9, 0.9}));
  stepper({Device(), false}, model, original)(2);
  EXPECT_TRUE(holds(destructure(model).flat, {0.8, 0.8, 0.9, 0.9}));
}

TEST(Optimiser, RefusesPartsAndRulesThatItLacks) {
  const Chain model{Dense(1, 1)};
  const Optimiser optimiser = setup(RMSProp{}, model);
  freeze(optimiser, model[0]);
  EXPECT_TRUE(fails_with([&] { freeze(optimiser, "0.w"); }, {"'0.w'", "0.weight"}));
  EXPECT_TRUE(fails_with([&] { thaw(optimiser, clone(model)); }, {"thaw", "path"}));
  EXPECT_TRUE(fails_with([&] { adjust(optimiser, Adam{}); }, {"no rule of this type"}));
  EXPECT_TRUE(fails_with([&] { adjust(optimiser, RMSProp{.centred = true}); }, {"another state"}));
}

TEST(Optimiser, SavesAllThatTheNextUpdateNeeds) {
  on_every_target([](const Target& on) {
    const Scratch scratch;
    const auto fresh = [](const Pair& model) {
      return setup(OptimiserChain{AccumGrad{2}, Adam{}}, model,
                   {.schedule = step_decay(1, 0.5), .mixed_precision = DType::f16});
    };
    const Pair model = to(Pair{}, on.device);
    const Optimiser optimiser = fresh(model);
    adjust(optimiser, "second", 0.1);
    const auto step = stepper(on, model, optimiser);
    for (const float x : {1.f, inf, 2.f, 3.f}) step(x);
    save(optimiser, scratch.path("optimiser"));

    const Pair resumed = clone(model);
    Optimiser reloaded = fresh(resumed);
    load(reloaded, scratch.path("optimiser"));
    step(-4);
    stepper(on, resumed, reloaded)(-4);
    EXPECT_TRUE(is_close(destructure(resumed).flat, destructure(model).flat, 0));
    EXPECT_EQ(reloaded.loss_scale(), 32768);
  });
}

TEST(Optimiser, KeepsItsRateLive) {
  on_every_target([](const Target& on) {
    const Tied model = to(Tied{}, on.device);
    const Optimiser optimiser = setup(Descent{.eta = 0.1}, model);
    const auto step = stepper(on, model, optimiser);
    step();
    adjust(optimiser, 0.25);
    step();
    EXPECT_EQ(optimiser.eta(), 0.25);
    EXPECT_TRUE(holds(model.inner, {1.2}));
  });
}

TEST(Optimiser, GoesOnAfterAMoveAndAReload) {
  on_every_target([](const Target& on) {
    const Scratch scratch;
    const Tied start;
    const Optimiser started = setup(Adam{.eta = 0.1}, start);
    stepper({Device(), false}, start, started)();

    const Tied moved = to(start, on.device);
    const Optimiser moved_optimiser = to(started, on.device);
    stepper(on, moved, moved_optimiser)();
    EXPECT_TRUE(holds(moved.outer, {2.8001027}, 2e-6));
    save(moved, scratch.path("model"));
    save(moved_optimiser, scratch.path("optimiser"));

    Tied resumed = to(Tied{}, on.device);
    Optimiser resumed_optimiser = setup(Adam{}, resumed);
    load(resumed, scratch.path("model"));
    load(resumed_optimiser, scratch.path("optimiser"));
    stepper(on, resumed, resumed_optimiser)();
    EXPECT_TRUE(holds(resumed.outer, {2.7003815}, 2e-6));
    EXPECT_TRUE(holds(start.outer, {2.9}));
  });
}

TEST(Optimiser, KeepsAMatrixTiedToItsTranspose) {
  const Param w(Tensor({1.f, 2.f}, {1, 2}));
  const auto loss = [&] { return sum(matmul(w, transpose(w))); };
  update(setup(Descent{}, w), w, with_gradient(loss, w).gradients);
  EXPECT_TRUE(holds(w, {0.8, 1.6}));
}

TEST(Optimiser, WorksInF32OrWider) {
  for (const auto& [dtype, tolerance] : {std::pair(DType::f16, 1e-3), {DType::f64, 1e-15}}) {
    const Param w(ones({}, dtype));
    const auto loss = [&] { return w * 0x1p-14; };  // Its square is 0 in f16.
    update(setup(Adam{.eta = 0.1, .epsilon = 0}, w), w, with_gradient(loss, w).gradients);
    EXPECT_TRUE(holds(w, {0.9}, tolerance));
  }
}

TEST(Optimiser, WarnsOnceOfAParameterWithoutAGradient) {
  ::unsetenv("FERRY_QUIET");
  const Pair model;
  const Optimiser optimiser = setup(Descent{}, model);
  ::testing::internal::CaptureStderr();
  for (int i = 0; i < 2; ++i) {
    update(optimiser, model, with_gradient([&] { return sum(model.first); }, model).gradients);
  }
  const std::string warning = ::testing::internal::GetCapturedStderr();
  EXPECT_NE(warning.find("No gradient reached parameter second"), std::string::npos) << warning;
  EXPECT_EQ(warning.find('\n'), warning.size() - 1);
  EXPECT_TRUE(holds(model.first, {0.8, 0.8}));
  EXPECT_TRUE(holds(model.second, {1, 1}));
}

TEST(Optimiser, RefusesAnotherModelAndChangesNothing) {
  const Pair model = {.second = Param(ones({3}))};
  const auto gradients =
      with_gradient([&] { return sum(model.first) + sum(model.second); }, model).gradients;
  EXPECT_TRUE(fails_with([&] { update(setup(Descent{}, Pair{}), model, gradients); },
                         {"second", "[3]", "setup"}));
  for (const Device& device : devices()) {
    if (device == Device()) continue;
    EXPECT_TRUE(fails_with<DeviceError>(
        [&] { update(to(setup(Descent{}, model), device), model, gradients); }, {device.name()}));
  }
  EXPECT_TRUE(holds(model.first, {1, 1}));

  EXPECT_TRUE(fails_with([] { (void)setup(Adam{}, Chain{relu}); }, {"no parameters"}));
  EXPECT_TRUE(fails_with([] { (void)setup(Adam{.eta = nan}, Pair{}); }, {"learning rate"}));
  EXPECT_TRUE(fails_with([] { (void)setup(Adam{.beta = {0.9, 1}}, Pair{}); }, {"beta"}));
}

}  // namespace
}  // namespace ferry::testing
