#include <any>
#include <bit>
#include <complex>
#include <ferry/arrays.hpp>
#include <ferry/einsum.hpp>
#include <numbers>
#include <random>

#include "support/comparing.hpp"

namespace ferry::testing {
namespace {

using T = const Tensor&;
using Function = std::function<Tensor(T)>;
using Values = std::vector<double>;
using std::numbers::pi;

struct Case {
  const char* name;
  Function f;
  Tensor x;
  Values expected;
  Shape shape = {expected.size()};
  std::optional<DType> dtype = {};  ///< That of `x`.
};

Tensor reals(const std::vector<float>& values) { return {values, {values.size()}}; }
Tensor integers(const std::vector<int64_t>& values) { return {values, {values.size()}}; }
/// 1, 2, 3, ...
Tensor counting(const Shape& shape) { return reshape(arange(shape.elements()) + 1.0, shape); }

void check(const std::vector<Case>& cases, OpenCl opencl = OpenCl::skip) {
  on_every_target(
      [&](const Target& on) {
        for (const Case& row : cases) {
          SCOPED_TRACE(row.name);
          const Tensor y = on.prepare(row.f)(row.x.to(on.device));
          EXPECT_EQ(y.shape(), row.shape);
          EXPECT_EQ(y.dtype(), row.dtype.value_or(row.x.dtype()));
          EXPECT_TRUE(holds(y, row.expected, 4e-6));
        }
      },
      opencl);
}

Function slope_of(const Function& f) {
  return [=](T x) { return gradient([&](T at) { return sum(f(at)); }, x); };
}

TEST(Arrays, OnEachElement) {
  const auto isinf_of = [](T x) { return isinf(x); };
  const auto rounded = [](T x) { return round(x); };
  check({
      {"round",
       rounded,
       reals({-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.6, 8388609, -inf, nan}),
       {-2, -2, 0, 0, 0, 2, 3, 8388609, -inf, nan}},
      {"round keeps a zero's sign",
       [](T x) { return 1 / round(x); },
       reals({-0.3, 0.3}),
       {-inf, inf}},
      {"round of halves",
       rounded,
       reals({0.5, 1023.5, 1025, 65504}).to(DType::f16),
       {0, 1024, 1025, 65504}},
      {"round of integers", rounded, integers({16777217}), {16777217}},
      {"round of nothing", rounded, zeros({0}), {}},
      {"rsqrt", [](T x) { return rsqrt(x); }, reals({4, 0, inf, -1}), {0.5, inf, 0, nan}},
      {"rsqrt of integers", [](T x) { return rsqrt(x); }, integers({16}), {0.25}, {1}, DType::f32},
      {"isinf", isinf_of, reals({-inf, 3e38, nan, inf}), {1, 0, 0, 1}, {4}, DType::boolean},
      {"isinf of integers", isinf_of, integers({INT64_MAX}), {0}, {1}, DType::boolean},
      {"remainder",
       [](T x) { return remainder(x, 3); },
       reals({7.5, -7.5, -3, inf}),
       {1.5, 1.5, 0, nan}},
      {"remainder of a number",
       [](T x) { return remainder(5, x); },
       reals({-3, 0, inf, -inf}),
       {-1, nan, 5, -inf}},
      {"remainder of halves",
       [](T x) { return remainder(x, 257); },
       reals({512}).to(DType::bf16),
       {255}},
      {"remainder of integers",
       [](T x) { return remainder(-7, x); },
       integers({3, -3, 0}).to(DType::i8),
       {2, -1, 0}},
      {"fmod", [](T x) { return fmod(x, 3); }, reals({7.5, -7.5}), {1.5, -1.5}},
      {"atan2 of integers",
       [](T x) { return atan2(x, -1); },
       integers({0, -1}),
       {pi, -3 * pi / 4},
       {2},
       DType::f32},
  });
}

TEST(Arrays, Reductions) {
  const Tensor flags({0.F, 0.F, nan, 0.F, 1.F, -2.F}, {3, 2});
  const Tensor rows({3.F, -4.F, 0.F, 0.F, inf, 1.F, nan, 1.F}, {4, 2});
  const auto norms = [](double p) { return [=](T x) { return vector_norm(x, p, {.axis = 1}); }; };
  const auto product = [](T x) { return prod(x); };
  check({
      {"prod", product, counting({5}), {120}, {}},
      {"prod along axes",
       [](T x) {
         return prod(x, {{0, 2}, true});
       },
       counting({2, 2, 2}),
       {60, 672},
       {1, 2, 1}},
      {"prod of nothing", [](T x) { return prod(x, {.axis = 1}); }, zeros({2, 0}), {1, 1}},
      {"prod of 0 and infinity", product, reals({0, inf}), {nan}, {}},
      {"prod of bytes", product, integers({200, 200}).to(DType::u8), {40000}, {}, DType::i64},
      {"prod of halves", product, reals({512, 0x1p-9, 512, 0x1p-8}).to(DType::f16), {2}, {}},
      {"cumprod",
       [](T x) { return cumprod(x); },
       reals({1, 2, 3, -1, 0, inf}),
       {1, 2, 6, -6, 0, nan}},
      {"cumprod down",
       [](T x) { return cumprod(x, 0); },
       counting({3, 2}).to(DType::i8),
       {1, 2, 3, 8, 15, 48},
       {3, 2},
       DType::i64},
      {"cumprod of nothing", [](T x) { return cumprod(x); }, zeros({0, 3}), {}, {0, 3}},
      {"any_of", [](T x) { return any_of(x, {.axis = 1}); }, flags, {0, 1, 1}, {3}, DType::boolean},
      {"all_of", [](T x) { return all_of(x, {.axis = 1}); }, flags, {0, 0, 1}, {3}, DType::boolean},
      {"any_of nothing", [](T x) { return any_of(x); }, zeros({0}), {0}, {}, DType::boolean},
      {"all_of nothing", [](T x) { return all_of(x); }, zeros({0}), {1}, {}, DType::boolean},
      {"2-norm", [](T x) { return vector_norm(x, {1}); }, rows, {5, 0, inf, nan}},
      {"1-norm", norms(1), rows, {7, 0, inf, nan}},
      {"3-norm", norms(3), rows, {std::cbrt(91), 0, inf, nan}},
      {"0-norm", norms(0), rows, {2, 0, 2, 2}},
      {"-1-norm", norms(-1), rows, {12.0 / 7, 0, 1, nan}},
      {"largest", norms(inf), rows, {4, 0, inf, nan}},
      {"smallest", norms(-inf), rows, {3, 0, 1, nan}},
      {"norm of nothing", norms(inf), zeros({1, 0}), {0}},
      {"huge norm", [](T x) { return vector_norm(x) / 1e30; }, reals({3e30, 4e30}), {5}, {}},
      {"tiny norm", [](T x) { return vector_norm(x) * 1e30; }, reals({3e-30, 4e-30}), {5}, {}},
      {"norm of halves",
       [](T x) { return vector_norm(x); },
       reals({3e3, 4e3}).to(DType::f16),
       {5e3},
       {}},
      {"norm of bytes",
       [](T x) { return vector_norm(x, 1); },
       integers({-128, 1}).to(DType::i8),
       {129},
       {},
       DType::f32},
  });
}

TEST(Arrays, Arrangements) {
  const Tensor wide = counting({2, 3}), three = counting({3});
  const Shape deep = {1, 1, 1, 1, 1, 1, 2, 1};
  const auto spaced = [](double start, double stop, int64_t count, bool endpoint = true) {
    return [=](T x) { return linspace(start, stop, count, {endpoint, x.dtype(), x.device()}); };
  };
  check({
      {"tril",
       [](T x) { return tril(x); },
       Tensor({1.F, nan, inf, 4.F}, {1, 2, 2}),
       {1, 0, inf, 4},
       {1, 2, 2}},
      {"triu", [](T x) { return triu(x, 1); }, wide, {0, 2, 3, 0, 0, 6}, {2, 3}},
      {"tril of booleans", [](T x) { return tril(x, -1); }, wide > 0, {0, 0, 0, 1, 0, 0}, {2, 3}},
      {"tril by a tensor",
       [](T x) { return tril(x, argmin(x) + 1); },
       wide,
       {1, 2, 0, 4, 5, 6},
       {2, 3}},
      {"triu of nothing", [](T x) { return triu(x); }, zeros({0, 2}), {}, {0, 2}},
      {"roll", [](T x) { return roll(x, 1, -1); }, wide, {3, 1, 2, 6, 4, 5}, {2, 3}},
      {"roll back", [](T x) { return roll(x, -4, 0); }, three, {2, 3, 1}},
      {"roll of nothing", [](T x) { return roll(x, 1, 0); }, zeros({0}), {}},
      {"repeat",
       [](T x) {
         return repeat(x, {2, 2});
       },
       counting({2}),
       {1, 2, 1, 2, 1, 2, 1, 2},
       {2, 4}},
      {"repeat the last axis",
       [](T x) { return repeat(x, {2}); },
       counting({2, 1}),
       {1, 1, 2, 2},
       {2, 2}},
      {"repeat no times",
       [](T x) {
         return repeat(x, {0, 2});
       },
       wide,
       {},
       {0, 6}},
      {"repeat of eight axes",
       [](T x) {
         return repeat(x, {2, 1});
       },
       counting(deep),
       {1, 2, 1, 2},
       {1, 1, 1, 1, 1, 1, 4, 1}},
      {"repeat_interleave",
       [](T x) { return repeat_interleave(x, 2, 0); },
       counting({2, 2}),
       {1, 2, 1, 2, 3, 4, 3, 4},
       {4, 2}},
      {"eye", [](T x) { return eye(2, {.device = x.device()}); }, three, {1, 0, 0, 1}, {2, 2}},
      {"eye off the diagonal",
       [](T x) {
         return eye(2, {3, 1, DType::i8, x.device()});
       },
       three,
       {0, 1, 0, 0, 0, 1},
       {2, 3},
       DType::i8},
      {"linspace", spaced(1, -1, 5), three, {1, 0.5, 0, -0.5, -1}},
      {"linspace without its end",
       spaced(0, 1, 4, false),
       three.to(DType::bf16),
       {0, 0.25, 0.5, 0.75}},
      {"linspace of all floats", spaced(-3e38, 3e38, 3), three, {-3e38F, 0, 3e38F}},
      {"linspace of one", spaced(2, 5, 1), three, {2}},
      {"linspace of none", spaced(2, 5, 0), three, {}},
  });
  EXPECT_TRUE(holds(linspace(0, 1000, 1001), values_of(arange(1001)), 0));
}

TEST(Arrays, Einsum) {
  const Tensor wide = counting({2, 3}), square = counting({2, 2});
  const auto of_one = [](const char* text) { return [=](T x) { return einsum(text, x); }; };
  const auto of_two = [](const char* text) { return [=](T x) { return einsum(text, x, x); }; };
  check({
      {"product", of_two("ij, kj -> ik"), wide, {14, 32, 32, 77}, {2, 2}},
      {"implied result", of_one("ji"), wide, {1, 4, 2, 5, 3, 6}, {3, 2}},
      {"trace", of_one("ii"), square, {5}, {}},
      {"diagonals", of_one("...ii->...i"), counting({2, 2, 2}), {1, 4, 5, 8}, {2, 2}},
      {"batch", of_two("...i,...i"), wide, {14, 77}},
      {"outer", of_two("i,j"), counting({2}), {1, 2, 2, 4}, {2, 2}},
      {"three",
       [](T x) {
         return einsum("ij,jk,kl->il", {x, x, x});
       },
       square,
       {37, 54, 81, 118},
       {2, 2}},
      {"broadcast",
       [](T x) {
         return einsum("ij,ij->j", x, slice(x, 0, {0, 1}));
       },
       wide,
       {5, 14, 27}},
      {"scalar", [](T x) { return einsum(",i->i", sum(x), x); }, counting({2}), {3, 6}},
      {"integers", of_two("i,i"), integers({4097, 2}).to(DType::i32), {16785413}, {}},
      {"booleans", of_two("ij,ij->i"), square > 2, {0, 1}},
      {"halves", of_one("i->"), ones({4096}, DType::bf16), {4096}, {}},
      {"a product of halves", of_two("i,i"), ones({4096}, DType::bf16), {4096}, {}},
      {"nothing", of_two("ij,ij->i"), zeros({2, 0}), {0, 0}},
  });
  const Param weight(square);
  EXPECT_TRUE(holds(einsum("ij,j", weight, integers({1, 1})), {3, 7}));
  const Autocast halves(DType::bf16);
  EXPECT_EQ(einsum("ij,jk", square, square).dtype(), DType::bf16);
  EXPECT_TRUE(holds(einsum("i,j", reals({257, 1}), reals({1})), {257, 1}));
}

TEST(Arrays, Slopes) {
  check({
      {"round", slope_of([](T x) { return round(x); }), reals({0.5, 1.2}), {0, 0}},
      {"rsqrt", slope_of([](T x) { return rsqrt(x); }), reals({4}), {-0.0625}},
      {"atan2 by y",
       slope_of([](T y) { return atan2(y, -2); }),
       reals({0, 2, inf}),
       {-0.5, -0.25, 0}},
      {"atan2 by x", slope_of([](T x) { return atan2(1, x); }), reals({0, 1}), {-1, -0.5}},
      {"atan2 at the origin", slope_of([](T x) { return atan2(x, x); }), reals({0}), {0}},
      {"atan2 twice",
       slope_of(slope_of([](T y) { return atan2(y, 1); })),
       reals({1, 2}),
       {-0.5, -0.16}},
      {"remainder by a", slope_of([](T a) { return remainder(a, 2); }), reals({-3, 5}), {1, 1}},
      {"remainder by b",
       slope_of([](T b) { return remainder(7, b); }),
       reals({2, -2, inf}),
       {-3, 4, 0}},
      {"fmod by b", slope_of([](T b) { return fmod(7, b); }), reals({2, -2}), {-3, 3}},
      {"prod", slope_of([](T x) { return prod(x); }), reals({2, 0, 3}), {0, 6, 0}},
      {"cumprod", slope_of([](T x) { return cumprod(x); }), reals({2, 0, 3}), {1, 8, 0}},
      {"norm", slope_of([](T x) { return vector_norm(x); }), reals({3, -4}), {0.6, -0.8}},
      {"norm at 0", slope_of([](T x) { return vector_norm(x); }), reals({0, 0}), {0, 0}},
      {"half norm",
       slope_of([](T x) { return vector_norm(x, 0.5); }),
       reals({1, 4, 0}),
       {3, 1.5, 0}},
      {"tril", slope_of([](T x) { return tril(x); }), ones({2, 2}), {1, 0, 1, 1}, {2, 2}},
      {"roll", slope_of([](T x) { return select(roll(x, 1, 0), 0, 0); }), ones({3}), {0, 0, 1}},
      {"repeat",
       slope_of([](T x) {
         return repeat(x, {2, 3});
       }),
       ones({2}),
       {6, 6}},
      {"einsum",
       slope_of([](T x) { return einsum("ii,ij->", x, x); }),
       counting({2, 2}),
       {4, 1, 4, 11},
       {2, 2}},
  });
}

/// Every pair of the edge cases, and then random bits, of which half have exponents close together.
template <class Real, class Bits>
void check_against_the_standard_library(const Target& on) {
  using Limits = std::numeric_limits<Real>;
  std::vector<Real> a, b;
  const Real edges[] = {0, 1, 3, 0.1F, Limits::min(), Limits::max(), Limits::max() / 3, inf, nan};
  for (const Real first : edges) {
    for (const Real second : edges) {
      a.insert(a.end(), {first, first, -first, -first});
      b.insert(b.end(), {second, -second, second, -second});
    }
  }
  std::mt19937_64 random(1);
  const core::GpuTarget* gpu = core::target_of(Internals::backend(on.device));
  const auto is_flushed = [&](Real x) {
    return gpu != nullptr && !gpu->keeps_subnormals && std::fpclassify(x) == FP_SUBNORMAL;
  };
  for (int i = 0; i < 20000; ++i) {
    const auto bits = static_cast<Bits>(random()), other = static_cast<Bits>(random());
    const auto p = std::bit_cast<Real>(bits),
               q = std::bit_cast<Real>(i % 2 == 0 ? other : bits ^ (other >> 5));
    if (is_flushed(p) || is_flushed(q) || is_flushed(std::fmod(p, q))) continue;
    a.push_back(p);
    b.push_back(q);
  }
  const Tensor x = on.tensor(a, {a.size()}), y = on.tensor(b, {b.size()});
  Values rests, angles;
  for (size_t i = 0; i < a.size(); ++i) {
    rests.push_back(std::fmod(a[i], b[i]));
    angles.push_back(std::atan2(a[i], b[i]));
  }
  EXPECT_TRUE(holds(on.prepare([](T p, T q) { return fmod(p, q); })(x, y), rests, 0));
  EXPECT_TRUE(
      holds(on.prepare([](T p, T q) { return atan2(p, q); })(x, y), angles, 4 * Limits::epsilon()));
}

TEST(Arrays, AgreeWithTheStandardLibrary) {
  on_every_target(check_against_the_standard_library<float, uint32_t>, OpenCl::run);
  on_every_target([](const Target& on) {
    if (has_f64(on.device)) check_against_the_standard_library<double, uint64_t>(on);
  });
}

TEST(Arrays, RemaindersOfIntegersAreExact) {
  std::vector<int64_t> a, b, expected;
  const int64_t edges[] = {INT64_MIN, INT64_MIN + 1, -3,       -1, 1, 2,
                           16777217,  INT64_MAX - 1, INT64_MAX};
  for (const int64_t first : edges) {
    for (const int64_t second : edges) a.push_back(first), b.push_back(second);
  }
  std::mt19937_64 random(2);
  const auto any_size = [&](int i) { return static_cast<int64_t>(random()) >> (i % 64); };
  for (int i = 0; i < 20000; ++i) a.push_back(any_size(i / 64)), b.push_back(any_size(i));
  for (size_t i = 0; i < a.size(); ++i)
    expected.push_back(b[i] == 0 || b[i] == -1 ? 0 : a[i] % b[i]);
  on_every_target(
      [&](const Target& on) {
        const auto f = on.prepare([](T x, T y) { return fmod(x, y); });
        const Tensor rests = f(on.tensor(a, {a.size()}), on.tensor(b, {b.size()}));
        EXPECT_TRUE(rests.to_vector<int64_t>() == expected);
      },
      OpenCl::run);
}

/// How often each number from 0 up to `classes` comes.
Tensor shares_of(T drawn, int64_t classes) {
  return mean(reshape(cpu(drawn), {-1, 1}) == arange(classes), {.axis = 0});
}

TEST(Arrays, DrawsIntegersAndOrders) {
  on_every_target([](const Target& on) {
    const Tensor unused = on.tensor({0}, {});
    const auto dice = on.prepare([](T x) {
      return randint(-1, 2, {30000}, {DType::i8, x.device()});
    });
    seed(3);
    const Tensor first = dice(unused);
    EXPECT_EQ(first.dtype(), DType::i8);
    EXPECT_TRUE(holds(shares_of(first + 2, 5), {0, 1 / 3.0, 1 / 3.0, 1 / 3.0, 0}, 0.01));
    EXPECT_NE(values_of(dice(unused)), values_of(first));
    seed(3);
    EXPECT_EQ(values_of(dice(unused)), values_of(first));

    const Tensor wide = randint(INT64_MIN, INT64_MAX, {30000}, {.device = on.device});
    EXPECT_TRUE(holds(stack({mean(wide < -0x1p62), mean(wide & 1)}), {0.25, 0.5}, 0.01));

    const auto shuffle = on.prepare([](T x) { return randperm(500, {.device = x.device()}); });
    const Tensor order = shuffle(unused);
    EXPECT_EQ(values_of(sort(order)), values_of(arange(500)));
    EXPECT_LT(sum(order == shuffle(unused)).item<int>(), 10);
  });
  EXPECT_EQ(randperm(0).shape(), Shape{0});
  EXPECT_EQ(randint(0, 256, {0, 2}, {DType::u8}).shape(), Shape({0, 2}));
}

TEST(Arrays, DrawsClassesByTheirWeights) {
  on_every_target(
      [](const Target& on) {
        seed(4);
        const auto draw = [&](T weights, int64_t samples, bool replacement) {
          return on.prepare([=](T w) { return multinomial(w, samples, {replacement}); })(weights);
        };
        const Tensor weights = on.tensor({0, 1e38, 0, 3e38, 0}, {5});
        const Values shares = {0, 0.25, 0, 0.75, 0};
        EXPECT_TRUE(holds(shares_of(draw(weights, 30000, true), 5), shares, 0.01));
        const Tensor rows = broadcast_to(weights, {30000, 5});
        EXPECT_TRUE(holds(shares_of(draw(rows, 1, false), 5), shares, 0.01));
        if (compiles_slowly(on.device)) return;

        const Tensor pairs = cpu(draw(rows, 2, false));
        EXPECT_TRUE(holds(shares_of(select(pairs, 1, 0), 5), shares, 0.01));
        EXPECT_TRUE(all_of(prod(pairs, {.axis = 1}) == 3).item<bool>());
        EXPECT_TRUE(
            holds(draw(on.tensor<int32_t>({0, 2, 7, 0}, {2, 2}), 3, true), {1, 1, 1, 0, 0, 0}));
        EXPECT_EQ(draw(zeros({0, 3}).to(on.device), 2, false).shape(), Shape({0, 2}));
        for (const float bad : {-1.F, inf, nan}) {
          EXPECT_TRUE(fails_with(
              [&] {
                values_of(draw(on.tensor({1, 1, 1, bad}, {2, 2}), 3, true));
              },
              {"multinomial: row 1", "negative, infinite or NaN"}));
        }
        EXPECT_TRUE(fails_with([&] { values_of(draw(weights, 3, false)); }, {"at least 3"}));
      },
      OpenCl::run);
}

TEST(Arrays, ErrorsShowWhatWasGiven) {
  const Tensor x = zeros({2, 3});
  const std::pair<std::function<void()>, const char*> cases[] = {
      {[&] { einsum("ij,jk", x, x); }, "equal sizes for j, found [2, 3] and [2, 3]"},
      {[&] {
         einsum("ii", zeros({1, 3}));
       },
       "equal sizes for i, found [1, 3]"},
      {[&] { einsum("ijk", x); }, "the axes ijk, found shape [2, 3]"},
      {[&] { einsum("ij,jk", x); }, "2 operands, found 1"},
      {[&] { einsum("ij->ik", x); }, "letters of the operands, each once"},
      {[&] { einsum("ij->ii", x); }, "letters of the operands, each once"},
      {[&] { einsum("i1", x); }, "einsum \"i1\": expected terms of letters"},
      {[&] { tril(zeros({3})); }, "tril: expected [..., rows, columns], found shape [3]"},
      {[&] { triu(x, 0.5); }, "one integer"},
      {[&] { roll(x, 1, 2); }, "[2, 3]"},
      {[&] { repeat(x, {-1}); }, "for shape [2, 3], found [-1]"},
      {[&] { repeat(x, {INT64_MAX}); }, "overflows"},
      {[&] { repeat_interleave(x, -1, 0); }, "for shape [2, 3], found -1"},
      {[&] { remainder(x, zeros({2})); }, "[2, 3]"},
      {[&] { vector_norm(x, nan); }, "found NaN"},
      {[] { eye(-1); }, "negative size"},
      {[] { linspace(0, 1, 3, {.dtype = DType::i32}); }, "a floating dtype, found 3 and i32"},
      {[] { linspace(0, 1e5, 3, {.dtype = DType::f16}); }, "finite in f16"},
      {[] { randint(3, 3, {1}); }, "low below high"},
      {[] { randint(0, 257, {1}, {DType::u8}); }, "holds 0 to 256, found u8"},
      {[] { randperm(-1); }, "found -1"},
      {[&] { multinomial(x, 4); }, "4 samples without replacement"}};
  for (const auto& [action, message] : cases) EXPECT_TRUE(fails_with(action, {message}));
}

}  // namespace
}  // namespace ferry::testing

// Outside ferry's namespace, as a user's code is.
TEST(Arrays, NamesLeaveThoseOfTheStandardLibraryAlone) {
  using namespace ferry;
  using namespace std;
  const any held = 1;
  const int eye = 2, prod = 3, values[] = {1, 2};
  EXPECT_EQ(any_cast<int>(held) + eye + prod, 6);
  EXPECT_EQ(round(2.5) + remainder(5, 3) + fmod(5.F, 3) + atan2(0, 1) + norm(complex(0., 2.)), 8);
  EXPECT_TRUE(isinf(INFINITY) && all_of(begin(values), end(values), [](int x) { return x > 0; }));
  EXPECT_TRUE(all_of(round(full({2}, 2.5)) == 2).item<bool>());
}
