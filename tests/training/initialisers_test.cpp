#include "training/checks.hpp"

namespace ferry::testing {
namespace {

TEST(Initialisers, HaveTheirDistributions) {
  const Shape shape = {60, 40, 3, 3};  // The fans are 360 and 540.
  const auto cut = [](const TruncatedNormalOptions& options) {
    return [=](const Shape& sizes) { return truncated_normal(sizes, options); };
  };
  const struct {
    const char* name;
    Init init;
    double mean, deviation, kurtosis;
  } rows[] = {
      {"glorot_uniform", glorot_uniform, 0, std::sqrt(2.0 / 900), 1.8},
      {"glorot_normal", glorot_normal, 0, std::sqrt(2.0 / 900), 3},
      {"kaiming_uniform", kaiming_uniform, 0, std::sqrt(2.0 / 360), 1.8},
      {"kaiming_normal", kaiming_normal, 0, std::sqrt(2.0 / 360), 3},
      {"with a gain", [](const Shape& s) { return kaiming_normal(s, 3); }, 0, std::sqrt(9. / 360),
       3},
      {"lecun_normal", lecun_normal, 0, std::sqrt(1.0 / 360), 3},
      {"truncated_normal", truncated_normal, 0, 0.8796, 2.3655},
      {"half a normal", cut({.mean = 1, .std = 2, .lo = 1, .hi = inf}), 2.5958, 1.2056, 3.8692},
      {"rand32", rand32, 0.5, std::sqrt(1.0 / 12), 1.8},
      {"randn32", randn32, 0, 1, 3},
  };
  for (const auto& row : rows) {
    SCOPED_TRACE(row.name);
    seed(1);
    const Tensor weights = row.init(shape);
    EXPECT_EQ(weights.shape(), shape);
    EXPECT_EQ(weights.dtype(), DType::f32);
    const Tensor standard = (weights - row.mean) / row.deviation;
    EXPECT_TRUE(holds(mean(standard), {0}, 0.03));
    EXPECT_TRUE(holds(var(standard), {1}, 0.04));
    EXPECT_TRUE(holds(mean(pow(standard, 4)) / row.kurtosis, {1}, 0.1));
    seed(1);
    EXPECT_TRUE(is_close(row.init(shape), weights, 0));
    EXPECT_EQ(row.init({3, 0}).shape(), Shape({3, 0}));
  }
}

TEST(Initialisers, CutANormalByItsQuantiles) {
  for (const auto& [lo, hi] : {std::pair(-2.0, 2.0), {4.0, 5.0}, {-100.0, 100.0}}) {
    seed(2);
    const Tensor uniform = rand({5000}, DType::f64);
    seed(2);
    const Tensor x = f64(truncated_normal({5000}, {.lo = lo, .hi = hi}));
    const double first = std::erf(lo / std::sqrt(2)), last = std::erf(hi / std::sqrt(2));
    EXPECT_TRUE(is_close((erf(x / std::sqrt(2)) - first) / (last - first), uniform, 1e-5));
  }
  EXPECT_TRUE(fails_with([] { truncated_normal({1}, {.mean = 100}); }, {"mean 100", "[-2, 2]"}));
}

TEST(Initialisers, MakeRowsOrColumnsOrthogonal) {
  const Tensor wide = flatten(orthogonal({5, 2, 3})), tall = orthogonal({40, 5}, 2);
  EXPECT_TRUE(is_close(matmul(wide, transpose(wide)), identity_init({5, 5}), 1e-6));
  EXPECT_TRUE(is_close(matmul(transpose(tall), tall), identity_init({5, 5}, {.gain = 4}), 1e-6));
  EXPECT_TRUE(fails_with<ShapeError>([] { orthogonal({5}); }, {"two axes", "[5]"}));
}

TEST(Initialisers, ZeroAShareOfEachColumn) {
  const Tensor weights = sparse_init({10, 2000}, 0.25);
  EXPECT_TRUE(holds(sum(weights == 0, {.axis = 0}), std::vector(2000, 3.0)));
  EXPECT_TRUE(holds(mean(weights == 0, {.axis = 1}), std::vector(10, 0.3), 0.05));
  EXPECT_TRUE(holds(sqrt(var(weights) / 0.7), {0.01}, 3e-4));
  EXPECT_TRUE(fails_with<ShapeError>([] { sparse_init({2, 2, 2}, 0.5); }, {"matrix"}));
  EXPECT_TRUE(fails_with([] { sparse_init({2, 2}, 2); }, {"sparsity"}));
}

TEST(Initialisers, PassTheInputThrough) {
  const Tensor x = randn({1, 2, 4, 4});
  EXPECT_TRUE(is_close(Conv({3, 3}, 2, 2, {.pad = 1, .init = identity_init})(x), x, 1e-6));
  EXPECT_TRUE(holds(identity_init({2, 3}, {.shift = {0, -1}}), {0, 0, 1, 1, 0, 0}));
  EXPECT_TRUE(holds(identity_init({2}), {0, 0}));
}

TEST(Initialisers, HaveHelpers) {
  EXPECT_EQ(nfan({4, 3, 2}).in, 6);
  EXPECT_EQ(nfan({4, 3, 2}).out, 8);
  EXPECT_EQ(nfan({4}).in, 1);
  EXPECT_TRUE(holds(ones32({1}) - zeros32({1}), {1}));
  const Tensor weight = ones({2, 2}, DType::f16);
  EXPECT_FALSE(create_bias(weight, false, {2}).has_value());
  EXPECT_EQ(create_bias(weight, true, {2}).dtype(), DType::f16);
  EXPECT_TRUE(holds(create_bias(weight, arange(2), {2}), {0, 1}));
  EXPECT_TRUE(fails_with<ShapeError>([&] { create_bias(weight, ones({3}), {2}); }, {"[2]", "[3]"}));
}

}  // namespace
}  // namespace ferry::testing
