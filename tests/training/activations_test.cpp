#include "training/checks.hpp"

namespace ferry::testing {
namespace {

struct Point {
  double x, value, slope;
};

struct Case {
  std::string name;
  Activation f;
  /// The ends and the kinks.
  std::vector<Point> points;
  /// Without one, PyTorch's results are recorded under the name.
  double (*formula)(double) = nullptr;
};

Activation with(Tensor (*f)(const Tensor&, double), double setting) {
  return [=](const Tensor& x) { return f(x, setting); };
}

std::vector<Case> cases() {
  const Point flat = {-inf, 0, 0}, rising = {inf, inf, 1}, saturated = {inf, 1, 0};
  const std::vector<Point> gate = {flat, {0, 0, 0.5}, {-1e30, 0, 0}, {0x1p100, 0x1p100, 1}, rising};
  return {
      {"identity", identity, {{-inf, -inf, 1}, rising}, [](double x) { return x; }},
      {"relu", relu, {flat, {0, 0, 0}, rising}},
      {"relu6", relu6, {flat, {0, 0, 0}, {6, 6, 0}, {inf, 6, 0}}},
      {"relu_x", with(relu_x, 2.5), {flat, {0, 0, 0}, {2.5, 2.5, 0}, {inf, 2.5, 0}}},
      {"band_pass", with(band_pass, 2.5), {{-inf, -2.5, 0}, {-2.5, -2.5, 0}, {2.5, 2.5, 0}}},
      {"hard_tanh", hard_tanh, {{-inf, -1, 0}, {-1, -1, 0}, {1, 1, 0}, saturated}},
      {"hard_sigmoid",
       hard_sigmoid,
       {flat, {-3, 0, 0}, {3, 1, 0}, saturated},
       [](double x) { return std::fmin(1, std::fmax(0, x / 6 + 0.5)); }},
      {"hard_swish", hard_swish, {flat, {-3, 0, 0}, {3, 3, 1}, rising}},
      {"leaky_relu", leaky_relu, {{-inf, -inf, 0.01}, {0, 0, 0.01}, rising}},
      {"leaky_relu(0.25)", with(leaky_relu, 0.25), {{0, 0, 0.25}}},
      {"leaky_relu(0.25)",
       [](const Tensor& x) { return rrelu(x, 0.25, 0.25); },
       {{-inf, -inf, 0.25}, {0, 0, 0.25}, rising}},
      {"relu", with(leaky_relu, 0), {flat}},
      {"trelu", trelu, {flat, {1, 0, 0}, rising}},
      {"trelu", threshold_relu, {{1, 0, 0}}},
      {"soft_shrink", soft_shrink, {{-inf, -inf, 1}, {-0.5, 0, 0}, {0.5, 0, 0}, rising}},
      {"elu", elu, {{-inf, -1, 0}, {0, 0, 1}, rising}},
      {"elu(2)", with(elu, 2), {{-inf, -2, 0}, {0, 0, 1}}},
      {"elu", celu, {{-inf, -1, 0}}},
      {"celu(2)", with(celu, 2), {{-inf, -2, 0}, {0, 0, 1}, rising}},
      {"selu", selu, {{-inf, -1.7580993, 0}, {0, 0, 1.7580993}, {inf, inf, 1.050701}}},
      {"sigmoid", sigmoid, {flat, {-200, 0, 0}, {0, 0.5, 0.25}, saturated}},
      {"sigmoid", sigmoid_fast, {flat, saturated}},
      {"tanh", tanh, {{-inf, -1, 0}, {0, 0, 1}, saturated}},
      {"tanh", tanh_fast, {{-inf, -1, 0}, saturated}},
      {"log_sigmoid", log_sigmoid, {{-inf, -inf, 1}, {0, -0.6931472, 0.5}, {inf, 0, 0}}},
      {"softplus", softplus, {flat, {0, 0.6931472, 0.5}, {200, 200, 1}, rising}},
      {"softsign", softsign, {{-inf, -1, 0}, {0, 0, 1}, saturated}},
      {"log_cosh",
       log_cosh,
       {{-inf, inf, -1}, {0, 0, 0}, {1, 0.4337808, 0.7615942}, rising},
       [](double x) { return std::log(std::cosh(x)); }},
      {"tanh_shrink", tanh_shrink, {{-inf, -inf, 1}, {0, 0, 0}, rising}},
      {"lisht",
       lisht,
       {{-inf, inf, -1}, {0, 0, 0}, rising},
       [](double x) { return x * std::tanh(x); }},
      {"swish", swish, gate},
      {"mish", mish, {flat, {0, 0, 0.6}, rising}},
      {"gelu_erf", gelu_erf, gate},
      {"gelu_tanh", gelu_tanh, gate},
      {"gelu_tanh", gelu_sigmoid, gate},
      {"gelu_tanh", gelu, gate},
  };
}

/// The slope of each element.
Activation derivative(const Activation& f) {
  return [f](const Tensor& x) { return gradient([&](const Tensor& v) { return sum(f(v)); }, x); };
}

/// Values, slopes and second derivatives, as three rows.
Tensor curves(const Target& on, const Activation& f, const Tensor& at) {
  const Tensors rows = on.prepare([&](const Tensor& x) {
    return Tensors{f(x), derivative(f)(x), derivative(derivative(f))(x)};
  })(at);
  return stack({cpu(rows[0]), cpu(rows[1]), cpu(rows[2])});
}

Tensor expected_curves(const Case& row) {
  if (row.formula == nullptr) return recorded("activations." + row.name);
  constexpr double h = 5e-4;
  std::vector<double> all;
  for (const double x : values_of(recorded("activations.x"))) {
    const double below = row.formula(x - h), at = row.formula(x), above = row.formula(x + h);
    all.insert(all.end(), {at, (above - below) / (2 * h), (above - 2 * at + below) / (h * h)});
  }
  return transpose(Tensor(all, {all.size() / 3, 3}));
}

TEST(Activations, HaveTheirValuesAndTwoDerivatives) {
  for (const Case& row : cases()) {
    SCOPED_TRACE(row.name);
    const Tensor expected = expected_curves(row);
    const Tensor scale = maximum(abs(expected), 1);
    on_every_target(
        [&](const Target& on) {
          const Tensor found = curves(on, row.f, recorded("activations.x", on));
          EXPECT_TRUE(is_close(found / scale, expected / scale, 3e-6));
        },
        sampled(row.name, {"gelu_erf", "mish"}));
    EXPECT_TRUE(is_close(curves({Device(), false}, row.f, recorded("activations.x")), expected,
                         row.formula != nullptr ? 1e-7 : 1e-13));
  }
}

TEST(Activations, AreRightAtInfinitiesKinksAndNaN) {
  on_every_target([](const Target& on) {
    for (const Case& row : cases()) {
      SCOPED_TRACE(row.name);
      std::vector<float> at;
      std::vector<double> values, slopes;
      for (const Point& point : row.points) {
        at.push_back(static_cast<float>(point.x));
        values.push_back(point.value);
        slopes.push_back(point.slope);
      }
      at.push_back(nan);
      values.push_back(nan);
      const Tensor found = curves(on, row.f, on.tensor(at, {at.size()}));
      EXPECT_TRUE(holds(select(found, 0, 0), values));
      EXPECT_TRUE(holds(slice(select(found, 0, 1), 0, {.stop = -1}), slopes));
      EXPECT_FALSE(max(isnan(slice(select(found, 0, 2), 0, {.stop = -1})) * 1).item<bool>());
    }
  });
}

TEST(Activations, KeepTheirCurvatureAtZero) {
  const std::pair<Activation, double> rows[] = {
      {softplus, 0.25}, {log_sigmoid, -0.25}, {log_cosh, 1},        {swish, 0.5},
      {mish, 0.64},     {gelu, 0.7978846},    {gelu_erf, 0.7978846}};
  for (const auto& [f, curvature] : rows) {
    EXPECT_TRUE(holds(derivative(derivative(f))(zeros({1})), {curvature}));
  }
}

TEST(Activations, RoundHalvesOnceAndTakeIntegers) {
  for (const Case& row : cases()) {
    SCOPED_TRACE(row.name);
    for (const DType dtype : {DType::f16, DType::bf16}) {
      const Tensor x = recorded("activations.x").to(dtype);
      EXPECT_EQ(row.f(x).dtype(), dtype);
      EXPECT_TRUE(holds(row.f(x), values_of(row.f(f32(x)).to(dtype)), 0));
    }
    const Tensor bytes(std::vector<uint8_t>{0, 3, 254}, {3});
    EXPECT_TRUE(is_close(row.f(bytes), row.f(bytes.to(DType::f32)), 1e-7));
  }
}

TEST(Activations, RreluDrawsALeakForEachElement) {
  on_every_target([](const Target& on) {
    const Tensor x = full({4000}, -1).to(on.device);
    const auto run = on.prepare([](const Tensor& v) { return rrelu(v); });
    const Tensor leaks = -run(x);
    EXPECT_TRUE(holds(min(leaks), {1. / 8 + 0.001}, 0.001));
    EXPECT_TRUE(holds(max(leaks), {1. / 3 - 0.001}, 0.001));
    EXPECT_NE(values_of(run(x)), values_of(-leaks));
  });
}

TEST(Activations, RefuseBadSettings) {
  const Tensor x = ones({1});
  EXPECT_TRUE(fails_with([&] { band_pass(x, nan); }, {"band_pass", "nan"}));
  EXPECT_TRUE(fails_with([&] { celu(x, 0); }, {"celu", "alpha"}));
  EXPECT_TRUE(fails_with([&] { soft_shrink(x, -1); }, {"soft_shrink", "-1"}));
  EXPECT_TRUE(fails_with([&] { rrelu(x, 0.5, 0.25); }, {"rrelu", "0.25"}));
}

TEST(Softmax, GivesInfinitiesTheirLimits) {
  on_every_target([](const Target& on) {
    const Tensor x =
        on.tensor({inf, 0, inf, -inf, -inf, -inf, 1000, 1000, -inf, 0, nan, 0}, {4, 3});
    const auto [shares, totals, slopes] = on.prepare([](const Tensor& v) {
      const auto of_rows = [](const Tensor& u) { return logsumexp(u, {.axis = 1}); };
      return std::tuple(softmax(v), of_rows(v), derivative(of_rows)(v));
    })(x);
    EXPECT_TRUE(holds(shares, {0.5, 0, 0.5, nan, nan, nan, 0.5, 0.5, 0, nan, nan, nan}));
    EXPECT_TRUE(holds(totals, {inf, -inf, 1000.693147, nan}, 1e-4));
    EXPECT_TRUE(holds(slice(slopes, 0, {.stop = 3}), {0, 0, 0, 0, 0, 0, 0.5, 0.5, 0}));
  });
  EXPECT_TRUE(holds(logsumexp(zeros({2, 0}), {.axis = 1}), {-inf, -inf}));
  EXPECT_TRUE(holds(logsumexp(zeros({2, 2})), {std::log(4)}));
}

}  // namespace
}  // namespace ferry::testing
