// Pools whose windows are far larger than their inputs.

#include "support/comparing.hpp"

namespace ferry::testing {
namespace {

using T = const Tensor&;

TEST(PoolWindows, CostOnlyWhatTheyCover) {
  // Padding the input out to these windows would take terabytes.
  constexpr int64_t huge = 1 << 20;
  on_every_target([](const Target& on) {
    const Tensor x = on.tensor({1, 2, 3, 6}, {1, 1, 2, 2});
    const auto pooled = [&](auto pool, const PoolOptions& options) {
      return on.prepare([=](T y) { return pool(y, {huge, huge}, options); })(x);
    };
    EXPECT_TRUE(holds(pooled(mean_pool, {.ceil_mode = true}), {3}));
    EXPECT_TRUE(holds(pooled(max_pool, {.ceil_mode = true}), {6}));
    EXPECT_TRUE(holds(pooled(max_pool, {.stride = 1, .pad = SamePad{}}), {6, 6, 6, 6}));
    EXPECT_TRUE(holds(pooled(mean_pool, {.pad = huge / 2}) * huge * huge, {12}));
    const auto total = [](T y) { return sum(mean_pool(y, {huge, huge}, {.ceil_mode = true})); };
    EXPECT_TRUE(
        holds(on.prepare([&](T y) { return gradient(total, y); })(x), {0.25, 0.25, 0.25, 0.25}));
  });
}

TEST(PoolWindows, AgreeWithTheirDefinitionInEverySmallGeometry) {
  const std::vector<float> x = {-3, -1, -4};
  const auto check = [&](int window, int stride, int dilation, int begin, int end) {
    const PoolOptions options = {stride, {begin, end}, dilation, true};
    const std::vector<double> means = values_of(mean_pool(Tensor(x, {1, 1, 3}), {window}, options));
    const std::vector<double> maxima = values_of(max_pool(Tensor(x, {1, 1, 3}), {window}, options));
    for (int o = 0; o < std::ssize(means); ++o) {
      double total = 0, count = 0, largest = -inf;
      for (int tap = 0; tap < window; ++tap) {
        const int place = o * stride + tap * dilation - begin;
        count += place < 3 + end ? 1 : 0;
        if (place < 0 || place >= 3) continue;
        total += x[place];
        largest = std::max<double>(largest, x[place]);
      }
      ASSERT_NEAR(means[o], total / count, 1e-6) << window << stride << dilation << begin << end;
      ASSERT_EQ(maxima[o], largest) << window << stride << dilation << begin << end;
    }
  };
  for (const int window : {1, 2, 5}) {
    for (const int dilation : {1, 2, 4}) {
      const int extent = (window - 1) * dilation + 1;
      for (const int stride : {1, 3, 20}) {
        for (int pads = 0; pads < extent * extent; pads += 1 + extent / 4) {
          const int begin = pads / extent, end = pads % extent;
          if (begin + 3 + end + stride > extent) check(window, stride, dilation, begin, end);
        }
      }
    }
  }
}

}  // namespace
}  // namespace ferry::testing
