// Hand-worked values, which pin down what the reference and the kernels might get wrong together.

#include "support/comparing.hpp"

namespace ferry::testing {
namespace {

using T = const Tensor&;

Tensor row(const Target& on, const std::vector<float>& values) {
  return on.tensor(values, {1, 1, values.size()});
}

TEST(Convolution, PadsAsAsked) {
  on_every_target([](const Target& on) {
    const auto run = [&](T x, T w, const ConvGeometry& options) {
      return on.prepare([&](T a, T b) { return conv(a, b, options); })(x, w);
    };
    EXPECT_TRUE(holds(run(row(on, {1, 2, 3}), row(on, {1, 1}), {}), {3, 5}));
    EXPECT_TRUE(holds(run(on.tensor({1, 2, 3, 4}, {1, 1, 2, 2}),
                          on.tensor({1, 1, 1, 1}, {1, 1, 2, 2}), {.pad = SamePad{}}),
                      {10, 6, 7, 4}));
    const ConvGeometry halving{.stride = 2, .pad = SamePad{}};
    EXPECT_TRUE(holds(run(row(on, {1, 2, 3, 4, 5}), row(on, {1, 10}), halving), {21, 43, 5}));
    EXPECT_TRUE(holds(run(row(on, {1, 2, 3, 4, 5, 6}), row(on, {1, 1, 1}), halving), {6, 12, 11}));
  });
  EXPECT_TRUE(fails_with<ShapeError>(
      [] {
        conv(ones({1, 1, 2}), ones({1, 1, 3}));
      },
      {"spans 3", "size 2"}));
  EXPECT_TRUE(fails_with<ShapeError>(
      [] {
        conv(ones({1, 2, 5}), ones({4, 3, 3}));
      },
      {"expect 3", "[1, 2, 5]"}));
}

TEST(Convolution, TransposedIsTheAdjoint) {
  on_every_target([](const Target& on) {
    const auto spread = on.prepare(
        [](T x, T w) { return conv_transpose(x, w, {.stride = 2, .pad = 1, .outpad = 1}); });
    EXPECT_TRUE(holds(spread(row(on, {1, 2}), row(on, {1, 10, 100})), {10, 102, 20, 200}));
    const auto grouped = on.prepare([](T x, T w) { return conv_transpose(x, w, {.groups = 2}); });
    EXPECT_TRUE(
        holds(grouped(on.tensor({1, 2}, {1, 2, 1}), on.tensor({1, 10, 100, 1000}, {2, 2, 1})),
              {1, 10, 200, 2000}));
  });
}

TEST(Convolution, TakesMoreSamplesThanAGridAxisHolds) {
  on_every_target([](const Target& on) {
    const Tensor x = reshape(arange(65537).to(DType::f32), {-1, 1, 1, 1}).to(on.device);
    const Tensor y =
        on.prepare([](T a, T w) { return conv(a, w); })(x, on.tensor({2}, {1, 1, 1, 1}));
    EXPECT_EQ(values_of(y).back(), 131072);
  });
}

TEST(Convolution, IsRightAtTheEdgesInF16) {
  on_every_target([](const Target& on) {
    const auto filled = [&](const Shape& shape) { return ones(shape, DType::f16).to(on.device); };
    const auto padded = on.prepare([](T x, T w) { return conv(x, w, {.pad = {1, 0, 0}}); });
    const Tensor along_depth = Tensor({16.F, 24.F, 24.F, 24.F, 16.F}, {5, 1, 1});
    EXPECT_TRUE(is_close(padded(filled({1, 8, 5, 7, 13}), filled({8, 8, 3, 1, 1})),
                         broadcast_to(along_depth, {1, 8, 5, 7, 13}), 0));
    const auto plain = on.prepare([](T x, T w) { return conv(x, w); });
    EXPECT_TRUE(
        is_close(plain(filled({1251, 8, 8}), filled({8, 8, 3})), full({1251, 8, 6}, 24), 0));
  });
}

TEST(Pooling, KeepsNanAndGivesTiesToTheFirst) {
  on_every_target([](const Target& on) {
    const auto pool = [](T x) { return max_pool(x, {2}); };
    for (int channels = 1; channels <= 17; ++channels) {
      const Tensor x = broadcast_to(Tensor({1.F, nan, 3.F, 2.F}, {4}), {1, channels, 4});
      EXPECT_TRUE(is_close(on.prepare(pool)(x.to(on.device)),
                           broadcast_to(Tensor({nan, 3.F}, {2}), {1, channels, 2}), 0));
    }
    const auto slope =
        on.prepare([&](T x) { return gradient([&](T y) { return sum(pool(y)); }, x); });
    EXPECT_TRUE(holds(slope(row(on, {5, 5})), {1, 0}));
  });
}

TEST(Pooling, StartsNoWindowInTheEndPadding) {
  on_every_target([](const Target& on) {
    const Tensor x = row(on, {1, 2, 3, 4, 5});
    EXPECT_TRUE(
        holds(on.prepare([](T y) { return max_pool(y, {2}, {.pad = 1, .ceil_mode = true}); })(x),
              {1, 3, 5}));
    EXPECT_TRUE(
        holds(on.prepare([](T y) { return max_pool(-y, {2}, {.pad = 1}); })(x), {-1, -2, -4}));
    EXPECT_TRUE(holds(on.prepare([](T y) { return mean_pool(y, {2}, {.ceil_mode = true}); })(x),
                      {1.5, 3.5, 5}));
    EXPECT_TRUE(
        holds(on.prepare([](T y) { return mean_pool(y, {2}, {.pad = 1}); })(x), {0.5, 2.5, 4.5}));
  });
}

TEST(Precision, AccumulatesWideAndCentresVariances) {
  on_every_target([](const Target& on) {
    const auto normalised = on.prepare([](T x) { return (x - mean(x)) / sqrt(var(x) + 1e-5); });
    EXPECT_TRUE(holds(normalised(on.tensor({30000, 30001, 30002, 30003}, {4})),
                      {-1.3416, -0.4472, 0.4472, 1.3416}, 1e-4));
    EXPECT_TRUE(holds(
        on.prepare([](T x) { return mean(x); })(ones({70000}, DType::f16).to(on.device)), {1}, 0));
    const auto sums = on.prepare([](T x) { return sum(x, {.axis = 0}); });
    const Tensor tall = ones({4096, 2}, DType::bf16).to(on.device);
    EXPECT_TRUE(holds(sums(tall), {4096, 4096}, 0));
    EXPECT_TRUE(
        holds(sums(transpose(ones({2, 4096}, DType::bf16).to(on.device))), {4096, 4096}, 0));

    const Tensor identity = (unsqueeze(arange(256), 1) == arange(256)).to(on.device, DType::f32);
    const Tensor matrix = full({256, 256}, 2049);
    EXPECT_TRUE(
        is_close(on.prepare([](T a, T b) { return matmul(a, b); })(matrix.to(on.device), identity),
                 matrix, 0));
  });
}

TEST(Precision, ComparesHalvesAsTheyAreStored) {
  on_every_target([](const Target& on) {
    const auto is_largest = on.prepare([](T x) { return x * 0.1 == max(x * 0.1); });
    EXPECT_TRUE(holds(is_largest(on.tensor({1, 7, 3}, {3}).to(DType::bf16)), {0, 1, 0}));
    const Tensor x = on.tensor({300, 0.1}, {2}).to(DType::f16);
    EXPECT_TRUE(holds(on.prepare([](T y) { return isfinite(y * y); })(x), {0, 1}));
    EXPECT_TRUE(holds(on.prepare([](T y) { return y == 0.1; })(x), {0, 1}));
  });
}

TEST(Tensors, PromoteDtypes) {
  const auto of = [](DType dtype) { return ones({2}, dtype); };
  EXPECT_EQ((of(DType::f16) + of(DType::bf16)).dtype(), DType::f32);
  EXPECT_EQ((of(DType::u8) + of(DType::i8)).dtype(), DType::i16);
  EXPECT_EQ((of(DType::i64) * of(DType::f16)).dtype(), DType::f16);
  EXPECT_EQ((of(DType::bf16) * 0.5).dtype(), DType::bf16);
  EXPECT_EQ((of(DType::u8) / 255).dtype(), DType::f32);
  EXPECT_EQ(sum(of(DType::boolean)).item<int>(), 2);
  EXPECT_TRUE(holds(of(DType::u8) + 255, {0, 0}));
  EXPECT_TRUE(holds(of(DType::u8) < 300, {1, 1}));
  EXPECT_TRUE(fails_with<ShapeError>([&] { of(DType::u8) + 300; }, {"300", "u8"}));
}

TEST(Tensors, SliceAsPythonDoes) {
  const Tensor x = arange(6);
  EXPECT_TRUE(holds(slice(x, 0, {1, -1, 2}), {1, 3}));
  EXPECT_TRUE(holds(slice(x, 0, {.start = -2}), {4, 5}));
  EXPECT_TRUE(holds(slice(x, 0, {100, 2, -2}), {5, 3}));
  EXPECT_TRUE(holds(slice(x, 0, {4, 2}), {}));
  EXPECT_TRUE(holds(transpose(reshape(x, {2, -1})), {0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(holds(argmax(Tensor({1, 7, 7, 9, 0, 9}, {2, 3}), {.axis = 1}), {1, 0}));
}

TEST(Tensors, SayWhatIsWrong) {
  const int64_t huge = int64_t{1} << 32;
  EXPECT_TRUE(fails_with<ShapeError>([&] { zeros({huge, huge}); }, {"overflows"}));
  EXPECT_TRUE(fails_with<OutOfMemoryError>(
      [&] {
        zeros({huge, 1 << 20}) + 1;
      },
      {"cpu", "18.0 PB"}));
  EXPECT_TRUE(fails_with<ShapeError>([] { Tensor({1.F, 2.F}, {3}); }, {"needs 3", "found 2"}));
  EXPECT_TRUE(fails_with<ShapeError>([] { ones({2, 3}) + ones({2}); }, {"[2, 3]", "[2]"}));
  EXPECT_TRUE(fails_with<ShapeError>(
      [] {
        reshape(ones({2, 3}), {4, -1});
      },
      {"[2, 3]", "[4, -1]"}));
  EXPECT_TRUE(fails_with<ShapeError>([] { sum(ones({2}), {.axis = 1}); }, {"no axis 1"}));
  EXPECT_TRUE(fails_with<ShapeError>([] { max(ones({0})); }, {"no largest"}));
  EXPECT_TRUE(fails_with<ShapeError>([] { ones({2}).item<float>(); }, {"one element"}));
  EXPECT_TRUE(fails_with<DeviceError>([] { ones({1}) + ones({1}).to(reference_device()); },
                                      {"cpu", "reference"}));
  EXPECT_TRUE(fails_with<DeviceError>([] { Device("tpu"); }, {"'tpu'", "cuda[:N]"}));
  EXPECT_TRUE(fails_with([] { Tensor().shape(); }, {"holds nothing"}));
}

TEST(Random, IsSeededAndHasTheRightMoments) {
  on_every_target([](const Target& on) {
    const Tensor like = zeros({100000}).to(on.device);
    const auto draw = on.prepare([](T x) { return std::pair{rand_like(x), randn_like(x)}; });
    seed(7);
    const auto [uniform, normal] = draw(like);
    EXPECT_TRUE(holds(mean(uniform), {0.5}, 0.004));
    EXPECT_TRUE(holds(var(uniform), {1.0 / 12}, 0.001));
    EXPECT_TRUE(holds(mean(normal), {0}, 0.013));
    EXPECT_TRUE(holds(var(normal), {1}, 0.02));
    EXPECT_NE(values_of(draw(like).first), values_of(uniform));
    seed(7);
    EXPECT_EQ(values_of(rand({100000})), values_of(uniform));
  });
  EXPECT_LT(max(rand({100000}, DType::bf16)).item<float>(), 1);
}

}  // namespace
}  // namespace ferry::testing
