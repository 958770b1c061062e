#include <algorithm>
#include <cmath>

#include "ranks.hpp"
#include "support/fusing.hpp"

namespace ferry::testing {
namespace {

/// The last dense layers fill the first bucket, and the rest another.
Chain network() {
  return to(Chain{Conv({3, 3}, 2, 5, {.activation = tanh, .pad = 1}), flatten,
                  Dense(80, 500, {.activation = tanh}), Dense(500, 600, {.activation = tanh}),
                  Dense(600, 3)},
            default_device());
}

/// In batches of 7, the last has one sample, so that all the ranks but one get none.
Dataset samples() { return {randn({22, 2, 4, 4}), (rand({22}) * 3).to(DType::i64)}; }

Tensor loss_of(const Chain& model, const Tensor& x, const Tensor& y) {
  return logit_cross_entropy(model(x), y);
}

double largest_difference(const Chain& a, const Chain& b) {
  const NamedTensors others = state(b);
  double largest = 0;
  for (const auto& [path, value] : state(a)) {
    const auto difference = max(abs(value - others.at(path))).item<double>();
    largest = std::isnan(difference) ? INFINITY : std::max(largest, difference);
  }
  return largest;
}

template <class Model>
void expect_same_bits_on_all_ranks(const Model& model) {
  for (const auto& [path, value] : state(model)) EXPECT_TRUE(is_as_on_rank_0(value)) << path;
}

TEST(Training, EndsWithTheWeightsOfOneProcess) {
  for (const bool compiles : {false, true}) {
    seed(0);
    const Dataset data = samples();
    const Chain first = network(), alone = clone(first);
    seed(job().rank());
    const Chain shared = job().rank() == 0 ? clone(first) : network();
    // Clipping needs the norm of the averaged gradient, and unlike Adam sees a wrong scale.
    const OptimiserChain rule{ClipNorm{2}, Momentum{.eta = 0.02}};
    const Optimiser own = setup(rule, alone);
    const Optimiser averaging = job().distribute(setup(rule, shared), shared);
    const DataLoaderOptions options = {.batch_size = 7, .shuffle = true, .seed = 1};
    const DataLoader whole = to(DataLoader(data, options), default_device());
    const DataLoader share = to(DataLoader(data, job().shard(options)), default_device());
    for (int epoch = 0; epoch < 2; ++epoch) {
      train(loss_of, alone, whole, own, {.compile = compiles});
      train(loss_of, shared, share, averaging, {.compile = compiles});
    }
    const double moved = largest_difference(alone, first), gap = largest_difference(alone, shared);
    if (job().rank() == 0) std::printf("weights moved by %.2g, and differ by %.2g\n", moved, gap);
    EXPECT_GT(moved, 1e-2);
    EXPECT_LT(gap, 1e-6);
    expect_same_bits_on_all_ranks(shared);
    expect_same_bits_on_all_ranks(averaging);
  }
}

TEST(Training, RanksCountAlikeUnlessToldTheirSamples) {
  const Param weight(zeros({}).to(default_device()));
  const Optimiser optimiser = job().distribute(setup(Descent{.eta = 1}, weight), weight);
  const auto gradients = [&] {
    return with_gradient([&] { return weight * (job().rank() + 1); }, weight).gradients;
  };
  update(optimiser, weight, gradients());
  EXPECT_FLOAT_EQ(weight.value().item<float>(), -(job().count() + 1) / 2.f);

  weight.set(zeros_like(weight));
  update(optimiser, weight, gradients(), {.samples = job().rank() + 1});
  EXPECT_FLOAT_EQ(weight.value().item<float>(), -(2 * job().count() + 1) / 3.f);
}

TEST(Training, AllSkipTheUpdateThatOneCannotTake) {
  const Device device = default_device();
  const Param weight(ones({1}).to(device));
  const Optimiser optimiser = job().distribute(setup(Descent{.eta = 1}, weight), weight);
  // The gradient stays finite, so only the loss tells.
  const auto loss = [](const Param& w, const Tensor& x, const Tensor&) { return sum(w + x); };
  const auto step = compile([&](const Tensor& x) { train_step(loss, weight, {x}, optimiser); });
  step(full({1}, job().rank() == job().count() - 1 ? INFINITY : 0).to(device));
  EXPECT_EQ(weight.value().item<float>(), 1);
  step(zeros({1}).to(device));
  EXPECT_EQ(weight.value().item<float>(), 0);
}

TEST(Training, ARankThatCallsUpdateSkipsWithOneThatCallsTrainStep) {
  const Param weight(ones({1}).to(default_device()));
  const Optimiser optimiser = job().distribute(setup(Descent{.eta = 1}, weight), weight);
  const auto loss = [](const Param& w, const Tensor& x, const Tensor&) { return sum(w + x); };
  if (job().rank() == 0) {
    train_step(loss, weight, {full({1}, INFINITY).to(default_device())}, optimiser);
  } else {
    update(optimiser, weight, with_gradient([&] { return sum(weight); }, weight).gradients);
  }
  EXPECT_EQ(weight.value().item<float>(), 1);
}

TEST(Training, RanksWithOneSeedDropDifferentUnits) {
  const Tensor x = ones({256}).to(default_device());
  seed(0);
  const Tensor as_if_alone = rand_like(x) >= 0.5;
  seed(0);
  const Tensor kept = dropout(x, 0.5) > 0;
  EXPECT_EQ(kept.to_vector<bool>() == as_if_alone.to_vector<bool>(), job().rank() == 0);
  EXPECT_NEAR(sum(kept).item<double>(), 128, 40);
  EXPECT_TRUE(is_as_on_rank_0(rand_like(x)));
}

TEST(Training, AnOverflowOnOneRankHalvesEveryLossScale) {
  const Device device = default_device();
  const Dense model = to(Dense(2, 2), device);
  const Optimiser optimiser =
      job().distribute(setup(Descent{}, model, {.mixed_precision = DType::f16}), model);
  const auto loss = [](const Dense& dense, const Tensor& x, const Tensor&) {
    return sum(dense(x).to(DType::f32)) / 1000;
  };
  const double first_scale = optimiser.loss_scale();
  train_step(loss, model, {full({1, 2}, job().rank() == 0 ? 10000 : 1).to(device)}, optimiser);
  EXPECT_EQ(optimiser.loss_scale(), first_scale / 2);
  expect_same_bits_on_all_ranks(model);
}

TEST(Training, ShardsHoldEachSampleOnceWhateverEachRankHasDrawn) {
  seed(job().rank());
  const DataLoader loader(Dataset(arange(11)), job().shard({.batch_size = 5, .shuffle = true}));
  std::vector<int> seen(11);
  for (const Batch& batch : loader) {
    for (const int sample : batch.x.to_vector<int>()) ++seen[sample];
  }
  EXPECT_THAT(job().allreduce(Tensor(seen, {11})).to_vector<int>(), ::testing::Each(1));
}

TEST(Training, TheFirstBucketTravelsDuringTheBackwardPass) {
  if (job().transport(default_device()) == "none") GTEST_SKIP() << "there is no launcher";
  const Chain model = network();
  const Optimiser optimiser = job().distribute(setup(Adam{}, model), model);
  const Batch batch = to(get_obs(samples(), {0, 1, 2, 3}), default_device());
  const auto step = [&](Trace& trace) {
    const auto input = [&](const Tensor& x) {
      return trace.add_input(*Internals::data(x).device, Internals::data(x).operand);
    };
    train_step(loss_of, model, {input(batch.x), input(batch.y)}, optimiser);
    return Tensor();
  };
  std::string steps;
  for (const core::Group& group : groups_of(step)) {
    const auto* half = std::get_if<core::Collective>(&group.root);
    if (half != nullptr) steps += half->finishes ? 'F' : 'S';
    if (group.problem().multiplies()) steps += 'x';
  }
  // The forward pass, the tally, and then each bucket as soon as it is full.
  EXPECT_THAT(steps, ::testing::MatchesRegex("xxxxSxxxSxxxxSFFF"));
}

}  // namespace
}  // namespace ferry::testing
