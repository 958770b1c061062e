// The ranks here have one machine, so rules that round differently on each stand in for kernels
// that do.

#include "ranks.hpp"

namespace ferry::testing {
namespace {

using Tensors = std::vector<Tensor>;

Tensor own_rounding(const Tensor& x) { return x * (1 + 1e-6 * job().rank()); }

struct Normalise {
  Tensors init(const Tensor& param) const { return {zeros_like(param)}; }
  Tensor apply(RuleInputs& in) const {
    in.state[0] = in.state[0] / 2 + in.gradient / own_rounding(sqrt(sum(square(in.gradient))));
    return in.state[0] / 8;
  }
};

struct NormaliseAll {
  Tensor overall(const Tensors& gradients) const { return own_rounding(sum(abs(gradients[0]))); }
  Tensor apply(RuleInputs& in) const { return in.gradient / in.overall; }
};

struct Multiply {
  Tensor apply(RuleInputs& in) const {
    const Tensor row = reshape(in.gradient, {1, -1});
    return in.gradient / own_rounding(reshape(matmul(row, transpose(row)), {}) + 1);
  }
};

struct NormaliseInAPlan {
  Compiled<Tensor (*)(const Tensor&)> total{[](const Tensor& x) { return sum(abs(x)); }};
  Tensor apply(RuleInputs& in) const { return in.gradient / own_rounding(total(in.gradient)); }
};

/// Ranks that have drawn different amounts are at different places in the stream.
struct AddNoise {
  Tensor apply(RuleInputs& in) const { return (in.gradient + randn_like(in.gradient)) / 64; }
};

Tensor loss_of(const Chain& model, const Tensor& x, const Tensor& /*y*/) {
  return mean(square(model(x).to(DType::f32) - 1));
}

/// The ranks get one batch, so each must end as rank 0 would alone.
void expect_as_rank_0_alone(const Rule& rule, DType dtype = DType::f32) {
  for (const bool compiles : {false, true}) {
    SCOPED_TRACE(compiles ? "compiled" : "eager");
    seed(0);
    const Chain f32_model = to(Chain{Conv({2, 2}, 2, 3), flatten, Dense(12, 2)}, default_device());
    const Chain model = dtype == DType::f16 ? f16(f32_model) : f32_model, alone = clone(model);
    const std::vector<Batch> batches(2, {randn({4, 2, 3, 3}).to(default_device(), dtype)});
    const Optimiser optimiser = job().distribute(setup(rule, model), model);
    seed(job().rank());
    train(loss_of, model, batches, optimiser, {.compile = compiles});
    seed(job().rank());
    train(loss_of, alone, batches, setup(rule, alone), {.compile = compiles});

    for (const auto& [path, value] : state(optimiser)) EXPECT_TRUE(is_as_on_rank_0(value)) << path;
    const NamedTensors expected = state(alone);
    for (const auto& [path, value] : state(model)) {
      EXPECT_TRUE(is_as_on_rank_0(value)) << path;
      const Tensor gap = max(abs(value - job().broadcast(expected.at(path))));
      EXPECT_LT(gap.item<double>(), dtype == DType::f32 ? 1e-6 : 1e-3) << path;
    }
  }
}

TEST(Unison, ARuleThatReducesEachGradient) {
  expect_as_rank_0_alone(Normalise{});
  expect_as_rank_0_alone(OptimiserChain{Normalise{}, Momentum{}});
  expect_as_rank_0_alone(MixedPrecision(Normalise{}), DType::f16);
}

TEST(Unison, ARuleThatReducesAllGradients) {
  expect_as_rank_0_alone(OptimiserChain{NormaliseAll{}, Momentum{}});
}

TEST(Unison, ARuleThatMultipliesCompilesOrDraws) {
  expect_as_rank_0_alone(Multiply{});
  expect_as_rank_0_alone(NormaliseInAPlan{});
  expect_as_rank_0_alone(AddNoise{});
}

/// The sums are long enough for a GPU to split them among its multiprocessors.
TEST(Unison, ClippingALargeGradient) {
  seed(0);
  const Param weight(zeros({1 << 19}).to(default_device()));
  const Tensor slope = randn({1 << 19}).to(default_device());
  const OptimiserChain rule{ClipGlobalNorm{100}, ClipNorm{10}, Descent{.eta = 1}};
  const Optimiser optimiser = job().distribute(setup(rule, weight), weight);
  update(optimiser, weight, with_gradient([&] { return sum(weight * slope); }, weight).gradients);
  EXPECT_NEAR(sqrt(sum(square(cpu(weight.value())))).item<double>(), 10, 1e-3);
  EXPECT_TRUE(is_as_on_rank_0(weight));
}

}  // namespace
}  // namespace ferry::testing
