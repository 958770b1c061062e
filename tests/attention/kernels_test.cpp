#include <gmock/gmock.h>

#include <random>

#include "attention/agreement.hpp"
#include "base/format.hpp"

namespace ferry::testing {
namespace {

enum class Mask : uint8_t { none, random, causal, documents };
enum class Bias : uint8_t { none, for_each_head, for_each_key, for_all, lowest_for_padding };

struct Case {
  DType dtype;
  int64_t queries, keys, features;
  int64_t value_features = features, batch = 2, heads = 2, kv_heads = heads;
  Mask mask = Mask::none;
  Bias bias = Bias::none;
  bool pads = false, causal = false;
  int64_t window = 0;
  double softcap = 0;
};

std::string describe(const Case& test) {
  return fmt::format(
      "{} {}x{} of {} and {}, batch {}, {} heads on {}, mask {}, bias {}, padding {}, causal {}, "
      "window {}, cap {}",
      test.dtype, test.queries, test.keys, test.features, test.value_features, test.batch,
      test.heads, test.kv_heads, static_cast<int>(test.mask), static_cast<int>(test.bias),
      test.pads, test.causal, test.window, test.softcap);
}

enum Input : uint8_t { q, k, v, bias, mask, key_mask };

/// The second sample has padding at its end, and any third has nothing else.
Tensor real_keys(const Case& test) {
  return arange(test.keys) < test.keys - unsqueeze(arange(test.batch), 1) * (test.keys * 3 / 5);
}

Tensor bias_for(const Case& test) {
  switch (test.bias) {
    case Bias::for_each_head: return randn({test.heads, test.queries, test.keys});
    case Bias::for_each_key: return randn({test.batch, 1, 1, test.keys});
    case Bias::for_all: return randn({test.batch, test.heads, test.queries, test.keys});
    case Bias::lowest_for_padding:
      return reshape(where(real_keys(test) | (arange(test.keys) == 0), 0.0, -65504.0),
                     {test.batch, 1, 1, test.keys});
    default: return zeros({1});
  }
}

Tensors inputs_for(const Case& test) {
  const Tensor query = unsqueeze(arange(test.queries), 1), key = arange(test.keys);
  // Under the random mask, the first query may attend to nothing.
  const Tensor open = test.mask == Mask::causal ? key <= query
                      : test.mask == Mask::documents
                          ? floor(key / 150) == floor(query / 150)
                          : (rand({test.batch, 1, test.queries, test.keys}) < 0.7) & (query > 0);
  return {randn({test.batch, test.queries, test.heads * test.features}),
          randn({test.batch, test.keys, test.kv_heads * test.features}),
          randn({test.batch, test.keys, test.kv_heads * test.value_features}),
          bias_for(test),
          open,
          real_keys(test),
          randn({test.batch, test.queries, test.heads * test.value_features})};
}

Tensor attended(const Case& test, const Tensors& in) {
  return dot_product_attention(in[q], in[k], in[v],
                               {.mask = test.mask != Mask::none ? in[mask] : Tensor(),
                                .bias = test.bias != Bias::none ? in[bias] : Tensor(),
                                .need_weights = false,
                                .nheads = test.heads,
                                .key_mask = test.pads ? in[key_mask] : Tensor(),
                                .causal = test.causal,
                                .window = test.window,
                                .kv_heads = test.kv_heads,
                                .softcap = test.softcap})
      .y;
}

/// It shares nothing with the layer's own decomposition.
Tensor formula(const Case& test, const Tensors& in) {
  const auto heads = [&](T x, int64_t count) {
    const Tensor own = swap_axes(reshape(x, {test.batch, x.size(1), count, -1}), 1, 2);
    return gather(own, floor(arange(test.heads) / (test.heads / count)).to(DType::i64), 1);
  };
  Tensor scores = matmul(heads(in[q], test.heads), swap_axes(heads(in[k], test.kv_heads), 2, 3)) /
                  std::sqrt(test.features);
  if (test.softcap > 0) scores = test.softcap * tanh(scores / test.softcap);
  if (test.bias != Bias::none) scores += in[bias];
  const Tensor behind =
      unsqueeze(arange(test.queries), 1) + (test.keys - test.queries) - arange(test.keys);
  Tensor open = test.causal ? behind >= 0 : behind == behind;
  if (test.window > 0) open = open & (abs(behind) < test.window);
  if (test.mask != Mask::none) open = open & in[mask];
  if (test.pads) open = open & reshape(in[key_mask], {test.batch, 1, 1, test.keys});
  const Tensor weights = where(open, softmax(where(open, scores, -1e30)), 0);
  return reshape(swap_axes(matmul(weights, heads(in[v], test.kv_heads)), 1, 2), in.back().shape());
}

void check(const Case& test, const Device& device, bool is_compiled) {
  SCOPED_TRACE(
      fmt::format("{}, on {}{}", describe(test), device.name(), is_compiled ? ", compiled" : ""));
  const size_t count = test.bias == Bias::none || test.bias == Bias::lowest_for_padding ? 3 : 4;
  expect_agreement(with_gradients([&](const Tensors& in) { return attended(test, in); }, count),
                   with_gradients([&](const Tensors& in) { return formula(test, in); }, count),
                   inputs_for(test), device, test.dtype, is_compiled);
}

constexpr DType f16 = DType::f16, bf16 = DType::bf16, f32 = DType::f32, f64 = DType::f64;

constexpr int cases_for_slow_devices = 3;

const Case cases[] = {
    {.dtype = f16,
     .queries = 19,
     .keys = 21,
     .features = 8,
     .mask = Mask::random,
     .bias = Bias::for_each_head},
    {.dtype = f32,
     .queries = 70,
     .keys = 133,
     .features = 5,
     .value_features = 3,
     .heads = 4,
     .kv_heads = 2,
     .bias = Bias::for_each_key,
     .pads = true,
     .causal = true,
     .window = 90,
     .softcap = 3},
    {.dtype = f32,
     .queries = 1,
     .keys = 150,
     .features = 4,
     .batch = 1,
     .kv_heads = 1,
     .pads = true},
    {bf16, 197, 197, 64},
    {f16, 130, 77, 40},
    {bf16, 65, 300, 128},
    {f16, 129, 131, 256},
    {bf16, 200, 150, 192, 128},
    {f16, 150, 190, 32, 80},
    {f32, 67, 300, 64},
    {f32, 33, 70, 256},
    {f16, 49, 49, 13},
    {.dtype = f16, .queries = 577, .keys = 577, .features = 64, .heads = 1, .causal = true},
    {.dtype = bf16, .queries = 385, .keys = 385, .features = 128, .heads = 1, .mask = Mask::causal},
    {.dtype = f16,
     .queries = 384,
     .keys = 384,
     .features = 64,
     .batch = 3,
     .bias = Bias::lowest_for_padding},
    {.dtype = f16,
     .queries = 460,
     .keys = 460,
     .features = 16,
     .batch = 1,
     .mask = Mask::documents},
    {.dtype = f16,
     .queries = 300,
     .keys = 600,
     .features = 64,
     .heads = 1,
     .causal = true,
     .window = 70},
    {.dtype = f16,
     .queries = 260,
     .keys = 70,
     .features = 64,
     .batch = 3,
     .pads = true,
     .causal = true},
    {.dtype = f16, .queries = 140, .keys = 270, .features = 64, .pads = true, .softcap = 2},
    {.dtype = f16, .queries = 130, .keys = 130, .features = 96, .bias = Bias::for_all},
    {.dtype = bf16,
     .queries = 1,
     .keys = 2100,
     .features = 64,
     .heads = 8,
     .kv_heads = 2,
     .pads = true},
    {.dtype = f16,
     .queries = 66,
     .keys = 66,
     .features = 8,
     .batch = 150,
     .heads = 3,
     .kv_heads = 1},
    // More heads than Hopper's gradient takes in one launch.
    {.dtype = f16,
     .queries = 66,
     .keys = 66,
     .features = 8,
     .batch = 567,
     .heads = 3,
     .pads = true},
};

/// Any options, on any lengths.
Case random_case(int number) {
  std::mt19937 random(number);
  const auto one_of = [&]<class X>(std::initializer_list<X> all) {
    return all.begin()[random() % all.size()];
  };
  const auto length = [&] {
    return static_cast<int64_t>(1 + random() % one_of({4, 140, 400, 400, 400}));
  };
  Case test{one_of({f32, f16, f16, bf16}), length(), length(), one_of({3, 8, 24, 64, 72})};
  test.value_features = one_of({test.features, test.features, int64_t{16}});
  test.batch = one_of({1, 2});
  test.kv_heads = one_of({1, 2});
  test.mask = one_of({Mask::none, Mask::none, Mask::random, Mask::causal, Mask::documents});
  test.bias = one_of({Bias::none, Bias::none, Bias::for_each_head, Bias::for_each_key});
  test.pads = one_of({false, true});
  test.causal = one_of({false, true});
  test.window = one_of({0, 0, 7, 100});
  test.softcap = one_of({0, 0, 0, 2});
  return test;
}

constexpr int listed_cases = std::size(cases), random_cases = 24;

using AttentionCase = ::testing::TestWithParam<int>;

TEST_P(AttentionCase, MatchesItsFormulaForwardAndBackward) {
  const int number = GetParam();
  const Case test = number < listed_cases ? cases[number] : random_case(number);
  seed(number);
  for (const Device& device : devices()) {
    if (compiles_slowly(device) && number >= cases_for_slow_devices) continue;
    check(test, device, number < listed_cases || number % 2 == 0);
    if (number < listed_cases && !compiles_slowly(device)) check(test, device, false);
  }
}

INSTANTIATE_TEST_SUITE_P(, AttentionCase, ::testing::Range(0, listed_cases + random_cases));

TEST(Attention, HasGradientsWithoutAtomicsInDeterministicMode) {
  const Case test = {.dtype = bf16, .queries = 500, .keys = 500, .features = 64, .causal = true};
  set_deterministic(true);
  for (const Device& device : devices()) {
    if (compiles_slowly(device)) continue;
    check(test, device, true);
    Tensors in = inputs_for(test);
    for (Tensor& x : in) x = x.to(device, is_floating(x.dtype()) ? f32 : x.dtype());
    const auto f = compile(with_gradients(
        [&](const Tensors& x) {
          const Autocast halves(bf16);
          return attended(test, x);
        },
        3));
    const Tensors first = f(in);
    for (int again = 0; again < 5; ++again) {
      const Tensors later = f(in);
      for (size_t i = 0; i < first.size(); ++i) EXPECT_TRUE(is_close(later[i], first[i], 0));
    }
  }
  set_deterministic(false);
}

TEST(Attention, SpreadsAQueryEvenlyOverKeysThatAllHaveTheLowestBias) {
  for (const Device& device : devices()) {
    const int64_t length = compiles_slowly(device) ? 4 : 200;
    const Tensor x = randn({length, 8}).to(device, bf16);
    const Tensor lowest = full({1, length}, std::numeric_limits<float>::lowest()).to(device);
    const auto [y, back] = pullback(
        [&](T values) {
          return dot_product_attention(x, x, values, {.bias = lowest, .need_weights = false}).y;
        },
        x);
    const Tensor even = broadcast_to(mean(x.to(f32), {.axis = 0}), x.shape());
    EXPECT_TRUE(is_close(y, even, 0x1p-8)) << device.name();
    EXPECT_TRUE(is_close(back(x), even, 0x1p-7)) << device.name();
  }
}

TEST(Attention, DropsTheSameWeightsThatItWouldShow) {
  for (const Device& device : devices()) {
    const int64_t length = compiles_slowly(device) ? 9 : 150;
    const Tensors in = {
        randn({2, length, 32}).to(device, f16), randn({2, length, 32}).to(device, f16),
        randn({2, length, 32}).to(device, f16), randn({2, length, 32}).to(device, f16)};
    Tensor weights;
    const auto dropped = [&](bool need_weights) {
      seed(7);
      return with_gradients(
          [&](const Tensors& x) {
            const auto found = dot_product_attention(
                x[q], x[k], x[v],
                {.need_weights = need_weights, .nheads = 2, .dropout_prob = 0.25});
            weights = found.weights;
            return found.y;
          },
          3)(in);
    };
    const Tensors fused = dropped(false), apart = dropped(true);
    for (size_t i = 0; i < fused.size(); ++i)
      EXPECT_TRUE(is_close(fused[i], apart[i], 0x1p-8)) << device.name();
    const Tensor zeros = (cpu(weights) == 0).to(f64);
    const double noise = 2 / std::sqrt(zeros.elements());
    EXPECT_NEAR(mean(zeros).item<double>(), 0.25, noise);
    for (const int axis : {1, 2, 3}) {
      const Tensor both = slice(zeros, axis, {1}) * slice(zeros, axis, {.stop = -1});
      EXPECT_NEAR(mean(both).item<double>(), 0.25 * 0.25, noise) << "neighbours along " << axis;
    }
  }
}

TEST(Attention, HasGradientsOfGradients) {
  const Case test = {.dtype = f32,
                     .queries = 7,
                     .keys = 9,
                     .features = 4,
                     .bias = Bias::for_each_head,
                     .causal = true};
  const auto second = [&](Tensor (*f)(const Case&, const Tensors&)) -> Function {
    const Function first = with_gradients([&, f](const Tensors& in) { return f(test, in); }, 4);
    return with_gradients([first](const Tensors& in) { return first(in)[1]; }, 4);
  };
  expect_agreement(second(attended), second(formula), inputs_for(test), Device(), f32, true);
}

TEST(Attention, NeverHoldsAllItsScores) {
  constexpr int64_t length = 8192;
  const TransformerBlock block(16, {.nheads = 1, .dropout_prob = 0.1, .causal = true});
  const Tensor x = randn({1, length, 16}), real = unsqueeze(arange(length) < length - 3, 0);
  const int64_t allowed = Device().peak_reserved_bytes() + length * length / 2;
  with_gradient([&] { return sum(block(x, {.key_mask = real})); }, block);
  EXPECT_LE(Device().peak_reserved_bytes(), allowed);
}

TEST(Attention, SaysWhereAPaddingMaskBelongs) {
  const Tensor x = zeros({2, 3, 4});
  EXPECT_THAT(
      [&] {
        dot_product_attention(x, x, x, {.mask = ones({2, 3}) > 0});
      },
      ::testing::ThrowsMessage<ShapeError>(::testing::HasSubstr("as the key_mask")));
  EXPECT_THAT(
      [&] {
        dot_product_attention(x, x, x, {.key_mask = ones({3, 3}) > 0});
      },
      ::testing::ThrowsMessage<ShapeError>(::testing::HasSubstr("[batch..., keys] = [2, 3]")));
  EXPECT_THAT([&] { dot_product_attention(x, x, x, {.nheads = 4, .kv_heads = 3}); },
              ::testing::ThrowsMessage<ShapeError>(::testing::HasSubstr("kv_heads that divides")));
}

TEST(Attention, AScoreCanMakeUpForALowBias) {
  const Tensor is_last = unsqueeze(arange(300) == 299, 1);
  const Tensor keys = unsqueeze(where(is_last, 50000.0, 0.0), 0), values = keys / 50000;
  for (const Device& device : devices()) {
    const AttentionOptions options = {.bias = (-0.8 * swap_axes(keys, 1, 2)).to(device),
                                      .need_weights = false};
    const Tensor y = dot_product_attention(ones({1, 3, 1}).to(device), keys.to(device),
                                           values.to(device), options)
                         .y;
    EXPECT_TRUE(is_close(y, ones({1, 3, 1}), 1e-6)) << device.name();
  }
}

}  // namespace
}  // namespace ferry::testing
