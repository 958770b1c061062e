// Whole steps and epochs, mixed precision, and the parts that users write themselves.

#include <thread>

#include "support/fusing.hpp"
#include "training/checks.hpp"

namespace ferry::testing {
namespace {

using In = const Tensor&;

Tensor squared_error(const Chain& model, In x, In y) { return mse(model(x), y); }

void expect_same(const NamedTensors& found, const NamedTensors& expected) {
  ASSERT_EQ(found.size(), expected.size());
  for (const auto& [name, value] : expected)
    EXPECT_TRUE(is_close(found.at(name), value, 0)) << name;
}

TEST(WithGradient, PassesExtraOutputsThrough) {
  on_every_target([](const Target& on) {
    const Tied model = to(Tied{}, on.device);
    const auto [loss, extra, slope] = on.prepare([&](In x) {
      const auto [value, grads] =
          with_gradient([&] { return std::tuple(model(x), x + 1, 7); }, model);
      EXPECT_EQ(std::get<2>(value), 7);
      return std::tuple(std::get<0>(value), std::get<1>(value), grads[model.outer]);
    })(on.tensor({1}, {}));
    EXPECT_TRUE(holds(stack({loss, extra, slope}), {9, 2, 6}));
  });
}

TEST(TrainStep, ChangesNothingAtALossThatIsNotFinite) {
  on_every_target([](const Target& on) {
    const Chain model = to(Chain{Dense(1, 2), BatchNorm(2), Dense(2, 1)}, on.device);
    const Optimiser optimiser = setup(OptimiserChain{ClipNorm{}, Adam{}}, model,
                                      {.schedule = warmup(4), .mixed_precision = DType::f16});
    const auto step = on.prepare([&](In x) {
      return train_step(squared_error, model, {x, x * 0.01}, optimiser);
    });
    const NamedTensors start = state(model);
    for (int i = 0; i < 6; ++i) step(on.tensor({1, 2, 4}, {3, 1}));
    const NamedTensors weights = state(model), moments = state(optimiser);
    EXPECT_NE(values_of(weights.at("2.weight")), values_of(start.at("2.weight")));
    EXPECT_TRUE(holds(step(on.tensor({1, nan, 4}, {3, 1})), {nan}));
    expect_same(state(model), weights);
    expect_same(state(optimiser), moments);
  });
}

TEST(TrainStep, ReturnsExtrasAndGradients) {
  const Tied model;
  const auto loss = [](const Tied& m, In x, In y) { return std::pair(m(x), y); };
  const auto [value, grads] =
      train_step_with_gradient(loss, model, {ones({}), full({}, 5)}, setup(Descent{}, model));
  EXPECT_TRUE(
      holds(stack({value.first, value.second, grads[model.inner], model.outer}), {9, 5, 6, 2.4}));
}

TEST(Train, RunsAnEpochAndStopsAtALossThatIsNotFinite) {
  on_every_target([](const Target& on) {
    const Tensor x = reshape(arange(10), {10, 1}) / 10;
    const DataLoader data = to(DataLoader(Dataset(x, 3 * x - 1), {.batch_size = 4}), on.device);
    const Chain model = to(Chain{Dense(1, 1, {.init = zeros})}, on.device);
    const Optimiser optimiser = setup(Descent{0.5}, model);
    const EpochOptions options = {.compile = on.compiled};
    double loss = inf;
    for (int epoch = 0; epoch < 40; ++epoch) {
      loss = train(squared_error, model, data, optimiser, options);
    }
    EXPECT_LT(loss, 1e-5);
    const Tensor learnt = destructure(model).flat;
    EXPECT_TRUE(holds(learnt, {3, -1}, 0.01));

    const std::vector<Batch> spoilt = {{full({1, 1}, inf), ones({1, 1})}, {x, x}};
    EXPECT_TRUE(fails_with(
        [&] { train(squared_error, model, DeviceIterator(on.device, spoilt), optimiser, options); },
        {"batch 0", "inf"}));
    EXPECT_TRUE(is_close(destructure(model).flat, learnt, 0));
  });
}

TEST(MixedPrecision, RunsProductsInHalfAndKeepsWeightsInF32) {
  on_every_target([](const Target& on) {
    for (const DType dtype : {DType::bf16, DType::f16}) {
      const Param w(ones({1, 1}).to(on.device));
      const Optimiser optimiser = setup(Descent{.eta = 0x1p14}, w, {.mixed_precision = dtype});
      // The gradient is 0 in f16 unless it is scaled, and the step is too small for either half.
      const auto loss = [&](const Param& weight, In x, In /*y*/) {
        const Tensor product = matmul(x, weight);
        EXPECT_EQ(product.dtype(), dtype);
        return sum(f32(product)) * 0x1p-30;
      };
      const auto step = on.prepare([&](In x) { return train_step(loss, w, {x}, optimiser); });
      EXPECT_TRUE(holds(step(on.tensor({1}, {1, 1})), {0x1p-30}, 0));
      EXPECT_EQ(w.dtype(), DType::f32);
      EXPECT_TRUE(holds(w, {1 - 0x1p-16}, 0));
      EXPECT_EQ(Autocast::current(), DType::f32);
    }
  });
}

TEST(MixedPrecision, FindsALossScaleThatFits) {
  on_every_target(
      [](const Target& on) {
        const Param w(ones({1, 1}).to(on.device));
        Optimiser optimiser = setup(Descent{.eta = 0.125}, w, {.mixed_precision = DType::f16});
        const auto loss = [](const Param& weight, In x, In /*y*/) {
          return sum(f32(matmul(x, weight)));
        };
        const auto step = on.prepare([&](In x) { train_step(loss, w, {x}, optimiser); });
        const Tensor x = on.tensor({2}, {1, 1});
        // 2 * 32768 is still too large for f16.
        for (const auto& [weight, scale] : {std::pair(1.0, 32768), {1, 16384}, {0.75, 16384}}) {
          step(x);
          EXPECT_TRUE(holds(w, {weight}, 0));
          EXPECT_EQ(optimiser.loss_scale(), scale);
        }
        NamedTensors later = state(optimiser);
        later.at("loss_scale.good_updates") = full({}, 1999, DType::i64);
        load_model(optimiser, later);
        step(x);
        EXPECT_EQ(optimiser.loss_scale(), 32768);
      },
      OpenCl::run);
}

TEST(MixedPrecision, AddsUpStepsTooSmallForAHalfModel) {
  on_every_target([](const Target& on) {
    const Pair model = to(bf16(Pair{}), on.device);
    const auto step = stepper(on, model, setup(MixedPrecision(Descent{0x1p-10}), model));
    for (int i = 0; i < 16; ++i) step();
    EXPECT_TRUE(holds(model.first, {1 - 0x1p-6, 1 - 0x1p-6}, 0));
    model.first.set(zeros_like(model.first));
    step();
    EXPECT_TRUE(holds(model.first, {-0x1p-10, -0x1p-10}, 0));
  });
}

Tensor squared_relu(In input) {
  static const Pointwise f([](In x) { return square(relu(x)); });
  return f(input);
}

Tensor floor_straight_through(In x) {
  return custom_gradient(floor(x), {x}, [](In g) { return std::vector{g}; });
}

struct SignDescent {
  double eta = 1e-3;
  Tensor apply(RuleInputs& in) const { return in.rate * sign(in.gradient); }
};

TEST(UsersParts, TrainTogether) {
  on_every_target([](const Target& on) {
    const Param w(on.tensor({-1, 2.5}, {2}));
    const Optimiser optimiser = setup(OptimiserChain{ClipGrad{}, SignDescent{0.25}}, w);
    const auto loss = [](const Param& weight, In x, In /*y*/) {
      return sum(squared_relu(floor_straight_through(weight * x)));
    };
    const auto step = on.prepare([&](In x) { return train_step(loss, w, {x}, optimiser); });
    EXPECT_TRUE(holds(step(on.tensor({1, 1}, {2})), {4}));
    EXPECT_TRUE(holds(w, {-1, 2.25}));
  });
}

/// The number of kernels in a compiled training step.
size_t kernels_in_step(const Activation& activation, const Rule& rule) {
  const Chain model{Dense(8, 16, {.activation = activation}), Dense(16, 8)};
  const Optimiser optimiser = setup(rule, model);
  const auto step = [&](Trace& trace) {
    const Tensor x = trace.add_input(core::cpu::backend(), Internals::data(zeros({4, 8})).operand);
    update(optimiser, model, with_gradient([&] { return mse(model(x), x); }, model).gradients);
    return Tensor();
  };
  return groups_of(step).size();
}

TEST(UsersParts, FuseLikeBuiltInOnes) {
  const size_t built_in = kernels_in_step(relu, Descent{});
  EXPECT_LE(kernels_in_step(squared_relu, Descent{}), built_in);
  EXPECT_LE(kernels_in_step(floor_straight_through, Descent{}), built_in);
  EXPECT_LE(kernels_in_step(relu, SignDescent{}), built_in);
  // Its bias corrections are one kernel for all the parameters.
  EXPECT_LE(kernels_in_step(relu, OptimiserChain{Adam{}}), built_in + 1);
}

/// The calls at which a closure that reads these scores in turn says to stop.
template <class Make>
std::vector<int> stops(Make make, const std::vector<double>& scores,
                       const StoppingOptions& options) {
  int call = 0;
  const auto should_stop = make([&] { return scores[call]; }, 2, options);
  std::vector<int> calls;
  for (; call < scores.size(); ++call) {
    if (should_stop()) calls.push_back(call);
  }
  return calls;
}

TEST(Callbacks, SayWhenToStop) {
  using Calls = std::vector<int>;
  EXPECT_EQ(stops(early_stopping, {5, 4, 6, 3, 4, 3.5, 2}, {}), Calls{5});
  EXPECT_EQ(stops(early_stopping, {nan, nan, 1}, {}), Calls{1});
  EXPECT_EQ(stops(early_stopping, {5, 4, 3}, {.init_score = 0}), Calls({1, 2}));
  EXPECT_EQ(stops(early_stopping, {5, 4.9, 4.8, 3}, {.min_dist = 0.5}), Calls{2});
  const auto higher = [](double best, double score) { return score - best; };
  EXPECT_EQ(stops(early_stopping, {1, 2, 3, 2, 1}, {.distance = higher}), Calls{4});
  EXPECT_EQ(stops(plateau, {0, 0, 1, 1, 1, 2}, {}), Calls{4});
  const auto twice = patience([] { return true; }, 2);
  EXPECT_FALSE(twice());
  EXPECT_TRUE(twice());
}

TEST(Callbacks, AreThrottled) {
  int rare = 0, frequent = 0;
  const auto hourly = throttle([&] { ++rare; }, 3600), often = throttle([&] { ++frequent; }, 1e-3);
  for (int i = 0; i < 3; ++i) {
    hourly();
    often();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  EXPECT_EQ(rare, 1);
  EXPECT_EQ(frequent, 3);
}

}  // namespace
}  // namespace ferry::testing
