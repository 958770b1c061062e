#include "support/model_checks.hpp"

namespace ferry::testing {
namespace {

using Paths = std::vector<std::string>;

Tensor counting_up(const Shape& shape) {
  return reshape(arange(shape.elements()), shape).to(DType::f32);
}

TEST(Dense, ActsOnTheLastAxisInItsWeightsDtype) {
  const Dense dense(3, 2, {.activation = relu, .init = counting_up});
  dense.bias.set(Tensor({-3.f, 1.f}, {2}));
  on_every_target(
      [&](const Target& on) {
        const auto layer = on.prepare(to(dense, on.device));
        const Tensor y = layer(on.tensor<uint8_t>({1, 0, 1, 0, 2, 2}, {2, 1, 3}));
        EXPECT_EQ(y.shape(), Shape({2, 1, 2}));
        EXPECT_EQ(y.dtype(), DType::f32);
        EXPECT_TRUE(holds(y, {0, 9, 3, 19}));
      },
      OpenCl::run);
  EXPECT_TRUE(holds(dense(ones({3}, DType::f64)), {0, 13}));
}

TEST(Conv, PassesOnItsOptions) {
  const Conv strided({2}, 1, 1, {.stride = 2, .pad = SamePad{}, .bias = false});
  strided.weight.set(Tensor({1.f, 10.f}, {1, 1, 2}));
  const Conv grouped({1, 2}, 2, 2, {.activation = relu6, .dilation = 2, .groups = 2, .init = ones});
  grouped.bias.set(Tensor({0.5f, -3.f}, {2}));
  on_every_target([&](const Target& on) {
    const Tensor x = on.tensor<int>({1, 2, 3, 4, 5}, {1, 1, 5});
    EXPECT_TRUE(holds(on.prepare(to(strided, on.device))(x), {21, 43, 5}));
    const Tensor image = counting_up({1, 2, 1, 4}).to(on.device);
    EXPECT_TRUE(holds(on.prepare(to(grouped, on.device))(image), {2.5, 4.5, 6, 6}));
  });
}

TEST(Pooling, StridesByItsWindow) {
  on_every_target([](const Target& on) {
    const Tensor x = on.tensor({1, nan, 3, 2}, {1, 1, 4});
    EXPECT_TRUE(holds(on.prepare(MaxPool({2}))(x), {nan, 3}));
    EXPECT_TRUE(holds(on.prepare(MeanPool({2}, {.pad = 1}))(x), {0.5, nan, 1}));
  });
}

TEST(Layers, SayWhatDoesNotFit) {
  const struct {
    std::function<void()> action;
    std::vector<std::string> message;
  } cases[] = {
      {[] {
         Dense(64, 2)(zeros({8, 32}));
       },
       {"Dense(64, 2)", "[8, 32]", "with 32 inputs"}},
      {[] { Dense(64, 2)(zeros({})); }, {"Dense(64, 2)", "found shape []"}},
      {[] { Dense(-1, 2); }, {"Dense(-1, 2)", "negative"}},
      {[] { Dense(3, 2, {.init = [](const Shape&) { return ones({2}); }}); }, {"init", "[2, 3]"}},
      {[] {
         Conv({3, 3}, 3, 8)(zeros({1, 9, 9, 3}));
       },
       {"Conv({3, 3}, 3, 8)", "channels second"}},
      {[] {
         Conv({3, 3}, 3, 8)(zeros({3, 9, 9}));
       },
       {"2 spatial axes", "[3, 9, 9]", "batch axis"}},
      {[] {
         Conv({3, 3}, 3, 8, {.groups = 2});
       },
       {"groups", "found 2"}},
      {[] { Conv({}, 3, 8); }, {"one to three"}},
      {[] {
         BatchNorm(4)(zeros({2, 3, 5}));
       },
       {"BatchNorm(4)", "[2, 3, 5]", "3 channels"}},
      {[] {
         BatchNorm(4, {.track_stats = false})(zeros({1, 4}));
       },
       {"more than one value"}},
      {[] {
         Chain{flatten, Dense(5, 2)}(zeros({1, 2, 2}));
       },
       {"Chain[1]: Dense(5, 2)", "[1, 4]"}},
      {[] {
         models::convnet({.input = {1, 3, 28}});
       },
       {"4 x 4", "[1, 3, 28]"}},
  };
  for (const auto& [action, message] : cases) EXPECT_TRUE(fails_with<ShapeError>(action, message));
}

TEST(BatchNorm, CentresLargeValuesAndTracksThem) {
  on_every_target([](const Target& on) {
    const BatchNorm norm = to(BatchNorm(1), on.device);
    const auto layer = on.prepare(norm);
    const Tensor x = on.tensor({30000, 30001, 30002, 30003}, {2, 1, 2});
    train_mode(norm);
    EXPECT_TRUE(holds(layer(x), {-1.3416, -0.4472, 0.4472, 1.3416}, 1e-4));
    EXPECT_TRUE(holds(norm.running_mean, {3000.15}, 1e-3));
    EXPECT_TRUE(holds(norm.running_var, {0.9 + 0.1 * 5 / 3}));

    set_mode(norm, Mode::automatic);
    norm.running_mean.set(on.tensor({30001}, {1}));
    norm.running_var.set(on.tensor({9}, {1}));
    EXPECT_TRUE(holds(layer(x), {-1. / 3, 0, 1. / 3, 2. / 3}));
    EXPECT_TRUE(holds(norm.running_mean, {30001}));
  });
}

TEST(BatchNorm, HasTheFirstAndSecondDerivativesOfItsFormula) {
  seed(2);
  const Tensor x = randn({3, 2, 4}, DType::f64), weights = randn({3, 2, 4}, DType::f64);
  const Activation formula = [](const Tensor& v) {
    const ReduceOptions over = {.axis = {0, 2}, .keep_axes = true};
    const Tensor centred = v - mean(v, over);
    return centred / sqrt(mean(centred * centred, over) + 1e-5);
  };
  const Activation layer = [norm = BatchNorm(2)](const Tensor& v) { return norm(v); };
  const auto slope = [&](const Activation& f) -> Activation {
    return [=](const Tensor& at) {
      return gradient([&](const Tensor& v) { return sum(sin(f(v)) * weights); }, at);
    };
  };
  EXPECT_TRUE(holds(slope(layer)(x), values_of(slope(formula)(x)), 1e-12));
  EXPECT_TRUE(holds(slope(slope(layer))(x), values_of(slope(slope(formula))(x)), 1e-11));
}

TEST(BatchNorm, KeepsHalvesHalfButSumsInF32) {
  on_every_target([](const Target& on) {
    const BatchNorm norm = to(BatchNorm(1, {.momentum = 1}), on.device);
    train_mode(norm);
    const Tensor y = on.prepare(norm)(ones({70000, 1}, DType::f16).to(on.device));
    EXPECT_EQ(y.dtype(), DType::f16);
    EXPECT_TRUE(holds(norm.running_mean, {1}));
    EXPECT_TRUE(holds(norm.running_var, {0}));
  });
}

TEST(BatchNorm, LearnsNothingFromAnEmptyBatch) {
  on_every_target([](const Target& on) {
    const Chain model = to(Chain{Conv({3, 3}, 3, 4), BatchNorm(4)}, on.device);
    const auto& norm = model[1].as<BatchNorm>();
    const auto [y, of_conv, of_norm] = on.prepare([&](const Tensor& x) {
      Tensor output;
      const auto slopes = with_gradient([&] { return sum(output = model(x)); }, model).gradients;
      return std::tuple(output, slopes[model[0].as<Conv>().weight], slopes[norm.weight]);
    })(on.tensor({}, {0, 3, 8, 8}));
    EXPECT_EQ(y.shape(), Shape({0, 4, 6, 6}));
    EXPECT_TRUE(holds(of_conv, std::vector(4 * 3 * 3 * 3, 0.0)));
    EXPECT_TRUE(holds(of_norm, {0, 0, 0, 0}));
    EXPECT_TRUE(holds(norm.running_mean, {0, 0, 0, 0}));
    EXPECT_TRUE(holds(norm.running_var, {1, 1, 1, 1}));
  });
}

TEST(Chain, TakesFunctionsAndNamesByPosition) {
  const Chain model{flatten, Dense(4, 2, {.init = zeros}), tanh,
                    [](const Tensor& x) { return 2 * x; }, softmax};
  EXPECT_TRUE(holds(model(ones({1, 2, 2})), {0.5, 0.5}));
  EXPECT_EQ(paths_of(model), Paths({"1.weight", "1.bias"}));
  EXPECT_EQ(paths_of(Chain{Chain{model}}), paths_of(model));
  EXPECT_EQ(paths_of(Chain{relu, model}), Paths({"1.1.weight", "1.1.bias"}));
  EXPECT_TRUE(holds(Chain{}(ones({1})), {1}));

  EXPECT_TRUE(model[-4].is<Dense>());
  EXPECT_TRUE(fails_with([&] { model[5]; }, {"5 layers", "index 5"}));
  EXPECT_THROW(model[1].as<Conv>(), Error);
}

TEST(Chain, CopiesShareParametersAndClonesKeepTies) {
  const Dense dense(2, 2);
  const Chain model{dense, dense};
  const auto weight = [](const Chain& chain, int index) { return chain[index].as<Dense>().weight; };
  Chain copy = model;
  EXPECT_TRUE(weight(copy, 0).is_same_as(dense.weight));
  copy[0] = Dense(2, 2);
  EXPECT_TRUE(weight(model, 0).is_same_as(dense.weight));

  const Chain cloned = clone(model);
  EXPECT_TRUE(weight(model, 0).is_same_as(dense.weight));
  EXPECT_FALSE(weight(cloned, 0).is_same_as(dense.weight));
  EXPECT_TRUE(weight(cloned, 0).is_same_as(weight(cloned, 1)));
}

}  // namespace
}  // namespace ferry::testing
