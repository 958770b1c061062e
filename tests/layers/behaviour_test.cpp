// What a table of values does not show: edges, randomness, precision, errors and inspection.

#include <sstream>

#include "support/comparing.hpp"

namespace ferry::testing {
namespace {

using Paths = std::vector<std::string>;

TEST(Attention, GivesZerosForAFullyMaskedRow) {
  on_every_target([](const Target& on) {
    const Tensor mask = on.tensor<bool>({false, false, true, false}, {2, 2});
    const auto [y, slope] = on.prepare([&](const Tensor& x) {
      const auto attend = [&](const Tensor& v) { return dot_product_attention(v, v, v, {mask}).y; };
      return std::pair(attend(x), gradient([&](const Tensor& v) { return sum(attend(v)); }, x));
    })(on.tensor({1, 2, 3, 4}, {2, 2}));
    EXPECT_TRUE(holds(y, {0, 0, 1, 2}));
    EXPECT_TRUE(holds(slope, {1, 1, 0, 0}));
  });
}

TEST(Norms, CentreLargeValues) {
  on_every_target([](const Target& on) {
    const Tensor x = on.tensor({30000, 30001, 30002, 30003}, {1, 1, 4});
    for (const AnyLayer& norm :
         std::vector<AnyLayer>{LayerNorm(4), InstanceNorm(1), GroupNorm(1, 1)}) {
      EXPECT_TRUE(
          holds(on.prepare(to(norm, on.device))(x), {-1.3416, -0.4472, 0.4472, 1.3416}, 1e-4));
    }
  });
}

struct TiedAutoencoder {
  Dense encoder = Dense(2, 1, {.bias = false, .init = ones});
  FERRY_LAYER(encoder)
  Tensor operator()(const Tensor& x) const { return matmul(encoder(x), encoder.weight); }
};

TEST(Ties, HoldAMatrixToItsTranspose) {
  on_every_target([](const Target& on) {
    const TiedAutoencoder model = to(TiedAutoencoder(), on.device);
    const Optimiser optimiser = setup(Descent{0.1}, model);
    on.prepare([&](const Tensor& x) {
      update(optimiser, model, with_gradient([&] { return sum(model(x)); }, model).gradients);
    })(on.tensor({1, 2}, {1, 2}));
    // The loss is (w.x) * sum(w), whose gradient is 2x + 3.
    EXPECT_TRUE(holds(model.encoder.weight, {0.5, 0.3}));
  });
}

TEST(Dropout, DropsItsShareAndPassesTheSameGradient) {
  on_every_target([](const Target& on) {
    const Tensor x = ones({40, 50, 10}).to(on.device);
    const auto run = [&](const AnyLayer& layer) {
      return on.prepare([&](const Tensor& at) {
        Tensor y;
        const Tensor slope = gradient([&](const Tensor& v) { return sum(y = layer(v)); }, at);
        return std::pair(y, slope);
      })(x);
    };
    const auto [y, slope] = run(Dropout(0.2));
    EXPECT_TRUE(holds(mean(y == 0), {0.2}, 0.015));
    EXPECT_TRUE(holds(mean((y == 0) | (y == 1.25)), {1}));
    EXPECT_TRUE(is_close(slope, y, 0));

    const Tensor channels = run(Dropout(0.5, {.dims = {0, 1}})).first;
    EXPECT_TRUE(is_close(max(channels, {.axis = 2}), min(channels, {.axis = 2}), 0));
    EXPECT_TRUE(holds(mean(channels), {1}, 0.1));
    EXPECT_TRUE(holds(max(run(Dropout(1)).first), {0}));
    EXPECT_TRUE(is_close(Dropout(0.5)(x), x, 0));

    // With p = 0.2 the gain is 0.878904, and what is dropped becomes 0.8 * selu(-inf) of that.
    const auto [alpha, alpha_slope] = run(AlphaDropout(0.2));
    EXPECT_TRUE(is_close(alpha, where(alpha_slope == 0, -1.236160, 1.187943), 1e-5));
    EXPECT_TRUE(holds(max(alpha_slope), {0.878904}, 1e-5));
    EXPECT_TRUE(holds(mean(alpha_slope == 0), {0.2}, 0.015));
    EXPECT_TRUE(is_close(AlphaDropout(0.5)(x), x, 0));
  });
}

TEST(Autocast, KeepsActivationsNarrow) {
  const Tensor x = randn({2, 4, 4}).to(DType::bf16);
  const std::vector<AnyLayer> layers = {Dense(4, 3),
                                        Bilinear(4, 4, 2),
                                        Scale(4),
                                        Conv({2}, 4, 2),
                                        ConvTranspose({2}, 4, 2),
                                        BatchNorm(4),
                                        InstanceNorm(4),
                                        GroupNorm(4, 2),
                                        LayerNorm(4),
                                        RMSNorm(4),
                                        WeightNorm(Dense(4, 2)),
                                        LSTM(4, 2),
                                        GRU(4, 2),
                                        TransformerBlock(4, {.nheads = 2})};
  for (const AnyLayer& layer : layers) {
    const Tensor exact = layer(x.to(DType::f32));
    on_every_target([&](const Target& on) {
      const Autocast autocast(DType::bf16);
      const Tensor y = on.prepare(to(layer, on.device))(x.to(on.device));
      EXPECT_EQ(y.dtype(), DType::bf16) << layer.description();
      EXPECT_TRUE(is_close(y, exact, 0.03)) << layer.description();
    });
  }
}

TEST(SecondDerivatives, TrainAGradientPenalty) {
  on_every_target([](const Target& on) {
    seed(1);
    const Chain critic =
        to(Chain{Conv({3}, 1, 4, {.activation = tanh}), flatten, Dense(16, 1, {.bias = false})},
           on.device);
    const Optimiser optimiser = setup(Adam{.eta = 0.02}, critic);
    const auto step = on.prepare([&](const Tensor& x) {
      const auto penalty = [&] {
        const Tensor slope = gradient([&](const Tensor& v) { return sum(critic(v)); }, x);
        return mean(square(sqrt(sum(square(slope), {.axis = {1, 2}})) - 3));
      };
      const auto [loss, gradients] = with_gradient(penalty, critic);
      update(optimiser, critic, gradients);
      return loss;
    });
    const Tensor x = (0.3 * randn({8, 1, 6})).to(on.device);
    const auto first = step(x).item<double>();
    for (int i = 0; i < 60; ++i) step(x);
    EXPECT_LT(step(x).item<double>(), first / 20);
  });
}

TEST(Recurrence, DifferentiatesTenThousandSteps) {
  // With unit weights and no activation, the last output is the sum of the inputs.
  const RNN adder(1, 1, {identity, ones, ones});
  const auto last = [&](const Tensor& x) { return sum(select(adder(x), 1, -1)); };
  EXPECT_TRUE(holds(gradient(last, zeros({1, 10000, 1})), std::vector(10000, 1.0)));
}

TEST(WeightNorm, FoldsIntoItsLayerAndKeepsTies) {
  const WeightNorm norm(Dense(2, 2));
  norm.weight_g.set(Tensor({2.f, 3.f}, {2, 1}));
  const Chain model{norm, norm}, plain = remove_weight_norms(model);
  const Tensor x = randn({3, 2});
  EXPECT_TRUE(is_close(plain(x), model(x), 1e-6));
  EXPECT_EQ(paths_of(plain), Paths({"0.weight", "0.bias", "1.weight", "1.bias"}));
  EXPECT_EQ(parameter_count(plain), 6);
  EXPECT_EQ(parameter_count(model), 8);
}

TEST(Chain, HasNamesAndSlices) {
  const Chain model{{"body", Chain{Dense(2, 3), relu}}, {"squash", tanh}, {"head", Dense(3, 1)}};
  EXPECT_EQ(paths_of(model), Paths({"body.0.weight", "body.0.bias", "head.weight", "head.bias"}));
  EXPECT_EQ(paths_of(slice(model, {.start = -1})), Paths({"head.weight", "head.bias"}));
  const Tensor x = randn({4, 2});
  const Tensors outputs = activations(model, x);
  EXPECT_TRUE(is_close(slice(model, {.stop = -1})(x), outputs.at(1), 0));
  EXPECT_TRUE(is_close(model["head"](outputs[1]), outputs.at(2), 0));
  EXPECT_TRUE(fails_with([&] { model["tail"]; }, {"\"tail\"", "body, squash, head"}));
  EXPECT_TRUE(fails_with([] { Chain{{"a", relu}, {"a", relu}}; }, {"names that differ"}));
}

struct Gate {
  Scale scale = Scale(3, {.init = zeros});
  FERRY_LAYER(scale)
  Tensor operator()(const Tensor& x) const { return x * scale(x); }
};

TEST(Inspection, PrintsTheTree) {
  const Dense dense(3, 3, {.activation = relu});
  dense.bias.set(Tensor({nan, inf, 0.f}, {3}));
  const Chain model{Conv({3, 3}, 50, 3, {.stride = 2, .bias = false}),
                    BatchNorm(3),
                    flatten,
                    dense,
                    Gate(),
                    dense,
                    [](const Tensor& x) { return x; }};
  std::ostringstream text;
  text << model;
  EXPECT_EQ(text.str(), R"(Chain
  0: Conv({3, 3}, 50, 3, stride 2, no bias)  # 1,350 parameters
  1: BatchNorm(3)                            # 6 parameters, 6 not trained
  2: flatten
  3: Dense(3, 3, relu)                       # 12 parameters, has NaN, has Inf
  4: testing::Gate
    scale: Scale(3)                          # 6 parameters, all zero
  5: Dense(3, 3, relu)                       # 12 parameters, tied, has NaN, has Inf
  6: lambda
Total: 1,374 parameters in 7 arrays, 6 not trained, 5.5 kB)");
  const Module scale = modules(model).at(6);
  EXPECT_EQ(scale.path, "4.scale");
  EXPECT_EQ(scale.as<Scale>().weight.size(0), 3);
}

TEST(Inspection, SizesWithoutArithmetic) {
  const Chain model =
      auto_size({1, 3, 8, 8}, {[](int64_t in) {
                                 return Conv({3, 3}, in, 5);
                               },
                               [](int64_t in) { return BatchNorm(in); },
                               [](const Shape& x) {
                                 return MaxPool({x[2], 2});
                               },
                               flatten, Dropout(0.5), [](int64_t in) { return Dense(in, 2); }});
  EXPECT_EQ(model[-1].description(), "Dense(15, 2)");
  train_mode(model);
  const int64_t too_many_to_hold = int64_t{1} << 40;
  EXPECT_EQ(output_size(model, {too_many_to_hold, 3, 8, 8}), Shape({too_many_to_hold, 2}));
  EXPECT_TRUE(holds(model[1].as<BatchNorm>().running_var, {1, 1, 1, 1, 1}));
  EXPECT_EQ(output_size(Embedding(9, 4), {2, 5}, DType::i64), Shape({2, 5, 4}));
}

TEST(Layers, NameThemselvesAndTheirPlaceInErrors) {
  const Tensor x = zeros({2, 3, 4});
  const struct {
    AnyLayer layer;
    std::vector<std::string> message;
  } cases[] = {
      {Chain{{"body", Chain{relu, Gate()}}},
       {"Chain[body]: Chain[1]: testing::Gate: Scale(3): expected", "size 3", "[2, 3, 4]"}},
      {Chain{MaxPool({5})}, {"Chain[0]: MaxPool({5}): ", "size 4"}},
      {Parallel(std::plus(), {identity, Dense(5, 1)}), {"Parallel[1]: Dense(5, 1)"}},
      {SkipConnection(Dense(4, 2), std::plus()), {"SkipConnection", "[2, 3, 2], [2, 3, 4]"}},
      {ConvTranspose({2}, 4, 1), {"ConvTranspose({2}, 4, 1)", "with 3 inputs"}},
      {GroupNorm(4, 2), {"GroupNorm(4, 2)", "with 3 channels"}},
      {LayerNorm({4, 3}), {"LayerNorm({4, 3})", "[2, 3, 4]"}},
      {LSTM(3, 2), {"LSTM", "(3, 2)", "with 4 inputs"}},
      {Embedding(9, 2), {"Embedding(9, 2)", "integer indices", "f32"}},
      {TransformerBlock(8), {"TransformerBlock(8)", "[2, 3, 4]"}},
      {AdaptiveMeanPool({2, 2}), {"AdaptiveMeanPool({2, 2})", "2 spatial axes"}},
      {Upsample(0.1), {"upsample_nearest", "4 in and 0 out"}},
      {PixelShuffle(2), {"multiple of 2"}},
      {[](const Tensor& v) { return pad_reflect(v, 4); }, {"pad_reflect", "at least 5"}},
      {[](const Tensor& v) { return fold(v, {9}, {3}); }, {"fold", "[batch, channels * 3, 7]"}},
      {[](const Tensor& v) { return grid_sample(v, v); }, {"grid [2, points..., 1]"}},
      {[](const Tensor& v) {
         return GRU(4, 2)(v, zeros({3, 2}));
       },
       {"state of shape [2, 2]"}},
      {[](const Tensor& v) { return dot_product_attention(v, v, v, {v}).y; }, {"boolean mask"}},
  };
  for (const auto& row : cases)
    EXPECT_TRUE(fails_with<ShapeError>([&] { row.layer(x); }, row.message));
  EXPECT_TRUE(fails_with([] { GroupNorm(2, 8); }, {"channels first"}));
  EXPECT_TRUE(fails_with([] { MultiHeadAttention(12); }, {"8 heads", "nheads"}));
  EXPECT_TRUE(fails_with([] { Dropout(1.5); }, {"from 0 to 1"}));
}

}  // namespace
}  // namespace ferry::testing
