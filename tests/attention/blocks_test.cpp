// What stands around attention in a transformer.

#include <gmock/gmock.h>

#include "attention/agreement.hpp"

namespace ferry::testing {
namespace {

size_t count_of(const std::string& word, const std::string& text) {
  size_t count = 0;
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

/// Of the input, and three weights and biases.
Tensor self_attention(const Tensors& in) {
  const auto projected = [&](int i) { return matmul(in[0], transpose(in[i])) + in[3 + i]; };
  return dot_product_attention(projected(1), projected(2), projected(3),
                               {.need_weights = false, .nheads = 2})
      .y;
}

TEST(Projections, OfOneInputAreOneProductOnAGpu) {
  seed(0);
  Tensors in = {randn({2, 9, 8})};
  for (int i = 0; i < 3; ++i) in.push_back(0.3 * randn({8, 8}));
  for (int i = 0; i < 3; ++i) in.push_back(randn({8}));
  in.push_back(randn({2, 9, 8}));
  const Function f = with_gradients(self_attention, 7);
  for (const Device& device : devices()) {
    expect_agreement(f, f, in, device, DType::f32, true);
    if (device == Device()) continue;
    Tensors there;
    for (const Tensor& x : in) there.push_back(x.to(device));
    EXPECT_EQ(count_of("matmul", kernels_of(f, there)), 3) << "one forward and two backward";
  }
}

TEST(SliceGradients, AddUpWhetherOrNotTheyOverlap) {
  for (const int64_t start : {1, 2, 3}) {
    const auto f = [&](T x) {
      return sum(slice(x, 0, {0, 2})) + 10 * sum(slice(x, 0, {start, 4}));
    };
    std::vector<double> expected = {1, 1, 0, 0, 0};
    for (int64_t i = start; i < 4; ++i) expected[i] += 10;
    on_every_target([&](const Target& on) {
      const auto slopes = on.prepare([&](T x) { return gradient(f, x); });
      EXPECT_TRUE(holds(slopes(ones({5}).to(on.device)), expected)) << start;
    });
  }
}

TEST(CrossEntropy, OfLongRowsIsThatOfTheLogSoftmax) {
  seed(1);
  constexpr int64_t classes = 20001;
  const Tensors in = {3 * randn({3, classes}),
                      Tensor(std::vector<int64_t>{0, 777, classes - 1}, {3}), ones({})};
  const auto fused = [](const Tensors& x) { return logit_cross_entropy(x[0], x[1]); };
  const auto formula = [](const Tensors& x) {
    return -sum(where(arange(classes) == unsqueeze(x[1], 1), log_softmax(x[0]), 0)) / 3;
  };
  for (const Device& device : devices()) {
    expect_agreement(with_gradients(fused, 1), with_gradients(formula, 1), in, device, DType::f32,
                     true);
  }
}

TEST(CrossEntropy, KeepsTheDigitsOfAConfidentPrediction) {
  const Tensor logits({0.F, 30.F}, {1, 2}), label(std::vector<int64_t>{1}, {1});
  const auto loss = [&](T x) { return logit_cross_entropy(x, label); };
  EXPECT_TRUE(holds(loss(logits) * std::exp(30), {1}, 1e-5));
  EXPECT_TRUE(holds(gradient(loss, logits) * std::exp(30), {1, -1}, 1e-5));
}

}  // namespace
}  // namespace ferry::testing
