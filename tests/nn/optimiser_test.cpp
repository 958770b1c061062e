#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

/// y = w * (w * x), with one w under two names.
struct Tied {
  Param inner = Param(full({}, 3));
  Param outer = inner;
  FERRY_LAYER(inner, outer)

  Tensor operator()(const Tensor& x) const { return outer * (inner * x); }
};

struct Pair {
  Param first = Param(ones({2})), second = Param(ones({2}));
  FERRY_LAYER(first, second)
};

struct SignDescent {
  double eta = 1e-3;
  std::vector<Tensor> init(const Tensor& /*param*/) const { return {}; }
  RuleStep step(const Tensor& rate, const Tensor& /*count*/) const {
    return [=](RuleInputs& in) { return rate * where(in.gradient < 0, -1.0, 1.0); };
  }
};

std::function<void()> stepper(const Target& on, const Tied& model, const Optimiser& optimiser) {
  const auto step = on.prepare([=](const Tensor& x) {
    update(optimiser, model, with_gradient([&] { return model(x); }, model).gradients);
  });
  return [=, x = on.tensor({1}, {})] { step(x); };
}

template <class Rule>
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
  expect_steps(SignDescent{.eta = 0.5}, {2.5, 2, 1.5});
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
