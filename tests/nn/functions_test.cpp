// Activations, losses and initialisers.

#include "support/model_checks.hpp"

namespace ferry::testing {
namespace {

/// The value of `f`, and the gradient of its sum.
std::pair<Tensor, Tensor> value_and_slope(const Target& on, const Activation& f, const Tensor& at) {
  return on.prepare([&](const Tensor& x) {
    return std::pair(f(x), gradient([&](const Tensor& v) { return sum(f(v)); }, x));
  })(at);
}

TEST(Activations, HaveTheirValuesAndSlopes) {
  const struct {
    const char* name;
    Activation f;
    std::vector<double> values, slopes;
  } cases[] = {
      {"identity", identity, {-inf, -200, -1, 0, 3, 6, 7, inf}, {1, 1, 1, 1, 1, 1, 1, 1}},
      {"relu", relu, {0, 0, 0, 0, 3, 6, 7, inf}, {0, 0, 0, 0, 1, 1, 1, 1}},
      {"relu6", relu6, {0, 0, 0, 0, 3, 6, 6, 6}, {0, 0, 0, 0, 1, 0, 0, 0}},
      {"relu_x",
       [](const Tensor& x) { return relu_x(x, 6.5); },
       {0, 0, 0, 0, 3, 6, 6.5, 6.5},
       {0, 0, 0, 0, 1, 1, 0, 0}},
      {"sigmoid",
       sigmoid,
       {0, 0, 0.2689414, 0.5, 0.9525741, 0.9975274, 0.9990889, 1},
       {0, 0, 0.1966119, 0.25, 0.0451767, 0.0024665, 0.0009102, 0}},
  };
  on_every_target([&](const Target& on) {
    for (const auto& [name, f, values, slopes] : cases) {
      SCOPED_TRACE(name);
      const auto [value, slope] =
          value_and_slope(on, f, on.tensor({-inf, -200, -1, 0, 3, 6, 7, inf}, {8}));
      EXPECT_TRUE(holds(value, values));
      EXPECT_TRUE(holds(slope, slopes));
      EXPECT_TRUE(holds(on.prepare(f)(on.tensor({nan}, {1})), {nan}));
    }
  });
  EXPECT_TRUE(fails_with([] { relu_x(ones({1}), -1); }, {"relu_x", "-1"}));
  EXPECT_TRUE(holds(sigmoid(Tensor(std::vector<uint8_t>{3}, {1})), {0.9525741}));
}

TEST(Softmax, KeepsTheDigitsOfALogarithmNearZero) {
  on_every_target([](const Target& on) {
    const Tensor x = on.tensor({3, -27, -27, 5, 5, -inf}, {2, 3});
    const auto [logs, slopes] = on.prepare([](const Tensor& v) {
      const auto first = [](const Tensor& z) { return select(log_softmax(z), 1, 0); };
      return std::tuple(first(v), gradient([&](const Tensor& z) { return sum(first(z)); }, v));
    })(x);
    EXPECT_TRUE(holds(select(logs, 0, 0), {-2 * std::exp(-30.0)}, 1e-18));
    EXPECT_TRUE(holds(select(logs, 0, 1), {-std::log(2.0)}));
    EXPECT_TRUE(holds(slopes, {0, 0, 0, 0.5, -0.5, 0}));
  });
  const auto first = [](const Tensor& z) { return select(log_softmax(z), 0, 0); };
  EXPECT_TRUE(holds(hessian(first, zeros({2})), {-0.25, 0.25, 0.25, -0.25}));
  EXPECT_EQ(log_softmax(zeros({2, 0})).shape(), Shape({2, 0}));
}

TEST(Softmax, SurvivesLargeAndMaskedLogits) {
  on_every_target([](const Target& on) {
    const Tensor x = on.tensor({1000, 1001, -inf, 0, 0, -200}, {2, 3});
    const auto [last, logs, first] = on.prepare(
        [](const Tensor& v) { return std::tuple(softmax(v), log_softmax(v), softmax(v, 0)); })(x);
    EXPECT_TRUE(holds(last, {0.2689414, 0.7310586, 0, 0.5, 0.5, 0}));
    EXPECT_TRUE(holds(logs, {-1.313262, -0.313262, -inf, -0.693147, -0.693147, -200.693147}, 2e-5));
    EXPECT_TRUE(holds(first, {1, 1, 0, 0, 0, 1}));
  });
  EXPECT_EQ(softmax(zeros({2, 0})).shape(), Shape({2, 0}));
  const Tensor uniform = softmax(zeros({4096}, DType::bf16));
  EXPECT_EQ(uniform.dtype(), DType::bf16);
  EXPECT_TRUE(holds(uniform, std::vector(4096, 1.0 / 4096), 0));
}

std::pair<Tensor, Tensor> cross_entropy(const Target& on, const Tensor& logits,
                                        const Tensor& labels, ClassLossOptions options = {}) {
  return on.prepare([=](const Tensor& x, const Tensor& y) {
    const auto loss = [&](const Tensor& v) { return logit_cross_entropy(v, y, options); };
    return std::pair(loss(x), gradient(loss, x));
  })(logits, labels);
}

TEST(CrossEntropy, TakesIndicesOrOneHot) {
  on_every_target([](const Target& on) {
    const Tensor logits = on.tensor({0, 1, -inf, 2, 2, 2}, {2, 3});
    const Tensor indices = on.tensor<int64_t>({1, 2}, {2});
    for (const Tensor& labels : {indices, indices.to(DType::u8), one_hot(indices, 3)}) {
      const auto [loss, slope] = cross_entropy(on, logits, labels);
      EXPECT_TRUE(holds(loss, {(0.3132617 + 1.0986123) / 2}));
      EXPECT_TRUE(holds(slope, {0.1344707, -0.1344707, 0, 1. / 6, 1. / 6, -1. / 3}));
    }
    EXPECT_TRUE(
        holds(cross_entropy(on, transpose(logits), indices, {.axis = 0}).first, {0.705937}));
  });
}

TEST(CrossEntropy, AveragesOnlyWhatCounts) {
  on_every_target([](const Target& on) {
    const Tensor logits = on.tensor({0, 0, 0, 0}, {2, 2});
    const auto one = cross_entropy(on, logits, on.tensor<int>({0, -100}, {2}), {.ignore = -100});
    EXPECT_TRUE(holds(one.first, {0.693147}));
    EXPECT_TRUE(holds(one.second, {-0.5, 0.5, 0, 0}));
    const auto none = cross_entropy(on, logits, on.tensor<int>({1, 1}, {2}), {.ignore = 1});
    EXPECT_TRUE(holds(none.first, {0}));
    EXPECT_TRUE(holds(none.second, {0, 0, 0, 0}));
    EXPECT_TRUE(
        holds(cross_entropy(on, on.tensor({}, {0, 2}), on.tensor<int>({}, {0})).first, {0}));
  });
}

TEST(CrossEntropy, NeverTrainsOnALabelOutOfRange) {
  on_every_target([](const Target& on) {
    for (const int label : {-1, 2}) {
      const auto run = [&] {
        values_of(cross_entropy(on, on.tensor({0, 0}, {1, 2}), on.tensor<int>({label}, {1})).first);
      };
      EXPECT_TRUE(fails_with(run, {"from 0 to 1", "found " + std::to_string(label)}));
    }
  });
}

TEST(Losses, RefuseTargetsThatDoNotFit) {
  EXPECT_TRUE(fails_with<ShapeError>(
      [] {
        logit_cross_entropy(zeros({4, 3}), arange(3));
      },
      {"[4] (indices)", "[4, 3] (one-hot)", "found [3]"}));
  EXPECT_TRUE(fails_with<ShapeError>(
      [] {
        logit_cross_entropy(zeros({4, 3}), zeros({4}));
      },
      {"integer labels", "f32"}));
  EXPECT_TRUE(fails_with<ShapeError>([] { mse(zeros({4, 1}), zeros({4})); }, {"[4, 1]", "[4]"}));
}

TEST(Losses, SquareHalvesInF32) {
  on_every_target([](const Target& on) {
    const auto loss = on.prepare([](const Tensor& p, const Tensor& y) { return mse(p, y); });
    const Tensor prediction = on.tensor({1000, 2}, {2}).to(DType::f16);
    EXPECT_TRUE(holds(loss(prediction, zeros_like(prediction)), {500002}));
  });
}

TEST(Initialisers, FillTheirRange) {
  const Shape shape = {30, 20, 3, 3};
  const struct {
    Init init;
    double bound;
  } cases[] = {{glorot_uniform, std::sqrt(6.0 / (180 + 270))},
               {kaiming_uniform, std::sqrt(6.0 / 180)},
               {[](const Shape& s) { return kaiming_uniform(s, 1); }, std::sqrt(3.0 / 180)}};
  seed(1);
  for (const auto& [init, bound] : cases) {
    const Tensor weights = init(shape) / bound;
    EXPECT_EQ(weights.shape(), shape);
    EXPECT_TRUE(holds(max(weights), {0.998}, 0.002));
    EXPECT_TRUE(holds(min(weights), {-0.998}, 0.002));
    EXPECT_TRUE(holds(var(weights), {1. / 3}, 0.02));
  }
}

}  // namespace
}  // namespace ferry::testing
