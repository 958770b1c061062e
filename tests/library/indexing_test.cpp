#include <algorithm>
#include <numeric>
#include <sstream>

#include "support/comparing.hpp"

namespace ferry::testing {
namespace {

using T = const Tensor&;

TEST(Indexing, GathersAndScatters) {
  on_every_target([](const Target& on) {
    const Tensor table = on.tensor({1, 2, 3, 4, 5, 6}, {3, 2});
    const Tensor rows = on.tensor<int32_t>({2, -3, 2}, {3});
    EXPECT_TRUE(
        holds(on.prepare([](T x, T i) { return gather(x, i); })(table, rows), {5, 6, 1, 2, 5, 6}));
    const auto combined = [&](Combine combine) {
      return on.prepare([=](T x, T i) { return scatter(x, i, 3, {.combine = combine}); })(table,
                                                                                          rows);
    };
    EXPECT_TRUE(holds(combined(Combine::sum), {3, 4, 0, 0, 6, 8}));
    EXPECT_TRUE(holds(combined(Combine::mean), {3, 4, 0, 0, 3, 4}));
    EXPECT_TRUE(holds(combined(Combine::max), {3, 4, 0, 0, 5, 6}));
    EXPECT_TRUE(holds(combined(Combine::min), {3, 4, 0, 0, 1, 2}));
  });
}

TEST(Indexing, AddsUpLongRunsOfOneIndex) {
  // Of 1000 rows, every hundredth is the table's last, and the others its second.
  std::vector<int64_t> rows(1000, 1);
  for (size_t i = 0; i < rows.size(); i += 100) rows[i] = 2;
  on_every_target([&](const Target& on) {
    const auto slopes = on.prepare([](const Tensor& table, const Tensor& ids) {
      return gradient([&](const Tensor& at) { return sum(gather(at, ids)); }, table);
    });
    EXPECT_TRUE(holds(slopes(ones({3, 2}).to(on.device), Tensor(rows, {1000}).to(on.device)),
                      {0, 0, 990, 990, 10, 10}));
  });
}

TEST(Indexing, AScatteredMaximumKeepsNanAndGoesToTheFirst) {
  on_every_target([](const Target& on) {
    const Tensor places = on.tensor<int64_t>({0, 0, 1, 1}, {4});
    const auto largest = [&](T x) { return scatter(x, places, 2, {.combine = Combine::max}); };
    const Tensor x = on.tensor({5, 5, 1, nan}, {4});
    EXPECT_TRUE(holds(on.prepare(largest)(x), {5, nan}));
    EXPECT_TRUE(
        holds(on.prepare([&](T y) { return gradient([&](T z) { return sum(largest(z)); }, y); })(x),
              {1, 0, 0, 1}));
  });
}

TEST(Indexing, AnIndexOutOfRangeIsNeverSilent) {
  on_every_target(
      [](const Target& on) {
        const auto pick = on.prepare([](T x, T i) { return gather(x, i); });
        for (const int64_t bad : {int64_t{2}, int64_t{-3}, int64_t{1} << 32}) {
          EXPECT_TRUE(fails_with<ShapeError>(
              [&] {
                values_of(pick(on.tensor({1, 2}, {2}), on.tensor<int64_t>({1, bad}, {2})));
              },
              {"index " + std::to_string(bad), "size 2"}));
        }
      },
      OpenCl::run);
  EXPECT_TRUE(fails_with<ShapeError>([] { gather(ones({2}), ones({1})); }, {"integer", "f32"}));
}

TEST(Indexing, SortsStablyWithNanLargest) {
  on_every_target(
      [](const Target& on) {
        const Tensor x = on.tensor({2, nan, -inf, 2, 7, nan, 0}, {7});
        EXPECT_TRUE(holds(on.prepare([](T y) { return argsort(y); })(x), {2, 6, 0, 3, 4, 1, 5}));
        EXPECT_TRUE(holds(on.prepare([](T y) { return top_k(y, 5).indices; })(x), {1, 5, 4, 0, 3}));

        seed(3);
        const Tensor many = floor(rand({5001}) * 1000).to(DType::i16);
        std::vector<double> expected = values_of(many);
        std::sort(expected.begin(), expected.end());
        EXPECT_TRUE(holds(on.prepare([](T y) { return sort(y); })(many.to(on.device)), expected));
      },
      OpenCl::run);
}

TEST(Indexing, SortsLongLinesStablyEitherWay) {
  const std::vector<double> kinds = {nan, -inf, inf, -0.0, 0, 1e-300, -1e-300, 1, 1 + 1e-15, -3};
  std::vector<double> numbers(999);
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = kinds[(i * i / 7) % kinds.size()];
  for (const bool descending : {false, true}) {
    std::vector<int64_t> expected(numbers.size());
    std::iota(expected.begin(), expected.end(), 0);
    std::ranges::stable_sort(expected, [&](int64_t a, int64_t b) {
      const double low = numbers[descending ? b : a], high = numbers[descending ? a : b];
      return low < high || (std::isnan(high) && !std::isnan(low));
    });
    EXPECT_EQ(argsort(Tensor(numbers, {999}), {.descending = descending}).to_vector<int64_t>(),
              expected);
  }
}

TEST(Indexing, SortsWhateverTheWorkspaceLimit) {
  const core::Demands before = current_demands();
  set_workspace_limit(0);
  on_every_target(
      [](const Target& on) {
        EXPECT_TRUE(holds(on.prepare([](T x) { return argsort(x); })(on.tensor({3, 1, 2}, {3})),
                          {1, 2, 0}));
      },
      OpenCl::run);
  set_workspace_limit(before.workspace_limit);
}

TEST(Indexing, JoinsAndParts) {
  on_every_target([](const Target& on) {
    const Tensor a = on.tensor({1, 2, 3, 4}, {2, 2});
    const Tensor b = on.tensor<uint8_t>({5, 6}, {2, 1});
    EXPECT_TRUE(holds(on.prepare([](T x, T y) {
      return concatenate({x, y}, -1) * 2;
    })(a, b),
                      {2, 4, 10, 6, 8, 12}));
    EXPECT_TRUE(holds(on.prepare([](T x) { return stack(unstack(x, 1)); })(a), {1, 3, 2, 4}));
    EXPECT_TRUE(holds(on.prepare([](T x) { return cumsum(x > 1, 0); })(a), {0, 1, 1, 2}));
  });
  EXPECT_TRUE(is_close(stack(unstack(arange(300))), arange(300), 0));
  EXPECT_TRUE(fails_with<ShapeError>(
      [] {
        concatenate({ones({2, 3}), ones({3, 2})});
      },
      {"[2, 3]", "[3, 2]", "axis 0"}));
  EXPECT_TRUE(fails_with<ShapeError>([] { split(ones({5}), {2, 2}); }, {"[2, 2]", "[5]"}));
}

TEST(Printing, ShowsTheValuesAligned) {
  std::ostringstream text;
  text << Tensor({1.F, -2.5F, nan, 1e-8F}, {2, 2});
  EXPECT_EQ(text.str(), "f32 [2, 2] on cpu\n[[    1,  -2.5],\n [  nan, 1e-08]]");
  EXPECT_EQ(to_string(arange(2000)),
            "i64 [2000] on cpu\n[   0,    1,    2, ..., 1997, 1998, 1999]");
  EXPECT_EQ(to_string(ones({}) > 0), "boolean [] on cpu\ntrue");
}

}  // namespace
}  // namespace ferry::testing
