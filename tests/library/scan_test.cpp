// Loops, and the slice updates that a loop of the program's own makes.

#include <gmock/gmock.h>

#include "support/comparing.hpp"
#include "support/plans_made.hpp"

namespace ferry::testing {
namespace {

using T = const Tensor&;

/// What `scan` stands for.
template <class Step>
Scanned<Tensor, Tensor> by_hand(const Step& step, T xs, Tensor state, const ScanOptions& options) {
  Tensors ys = unstack(xs, options.axis);
  if (options.reverse) std::ranges::reverse(ys);
  for (Tensor& y : ys) std::tie(y, state) = step(y, state);
  if (options.reverse) std::ranges::reverse(ys);
  return {stack(ys, options.axis), state};
}

TEST(Scan, HasTheValuesAndGradientsOfItsLoop) {
  const auto check = [](const Target& on, const ScanOptions& options) {
    seed(0);
    const Dense layer = to(Dense(3, 3), on.device);
    const Tensor xs = randn({4, 5, 3}).to(on.device), first = randn({3}).to(on.device);
    const auto results = [&](bool scans, T all_given) {
      const Param all(xs), start(first), gain(first * 2);
      const auto loss = [&] {
        const Tensor captured = sin(gain) + mean(all_given);
        const auto step = [&](T x, T state) {
          const Tensor next = tanh(layer(state) + x) * captured;
          return std::pair(next * x, next);
        };
        const auto [y, last] = scans ? scan(step, all.value(), start.value(), options)
                                     : by_hand(step, all, start, options);
        return sum(y * all_given) + sum(square(last));
      };
      const auto [value, slopes] = with_gradient(loss, std::tuple(all, start, gain, layer));
      return Tensors{value, slopes[all], slopes[start], slopes[gain], slopes[layer.weight]};
    };
    const Tensors found = on.prepare([&](T x) { return results(true, x); })(xs);
    const Tensors expected = on.prepare([&](T x) { return results(false, x); })(xs);
    for (size_t i = 0; i < found.size(); ++i)
      EXPECT_TRUE(is_close(found[i], expected[i], 1e-5)) << "result " << i;
  };
  on_every_target([&](const Target& on) {
    check(on, {});
    check(on, {.axis = 1, .reverse = true});
  });
}

TEST(Scan, CarriesCellsAndDrawsAfreshInEachStep) {
  on_every_target(
      [](const Target& on) {
        const State count(on.tensor({0}, {1}));
        const auto step = [&](T x, T total) {
          count.set(count + 1);
          return std::pair(rand_like(x), total + x * count);
        };
        const auto [drawn, total] = on.prepare([&](T xs) {
          return scan(step, xs, select(xs, 0, 0) * 0);
        })(on.tensor({1, 10, 100}, {3, 1}));
        EXPECT_TRUE(holds(total, {321}));
        EXPECT_TRUE(holds(count, {3}));
        const std::vector<double> numbers = values_of(drawn);
        EXPECT_EQ(std::set(numbers.begin(), numbers.end()).size(), 3);
      },
      OpenCl::run);
}

TEST(Scan, HasSecondDerivatives) {
  const auto cube = [](T x) {
    const auto step = [](T factor, T product) { return std::pair(product, product * factor); };
    return scan(step, broadcast_to(x, {3}), ones({})).state;
  };
  EXPECT_TRUE(holds(gradient([&](T x) { return gradient(cube, x); }, full({}, 5)), {30}));
}

TEST(Scan, SaysWhatIsWrong) {
  const auto grows = [](T x, T state) { return std::pair(x, concatenate({state, x})); };
  EXPECT_TRUE(fails_with<ShapeError>(
      [&] {
        scan(grows, ones({3, 1}), ones({2}));
      },
      {"[2]", "[3]"}));
  const auto reads = [](T x, T state) { return std::pair(x * x.item<float>(), state); };
  EXPECT_TRUE(fails_with([&] { scan(reads, ones({3}), ones({})); }, {"Cannot read"}));
}

TEST(Scan, MakesAGraphThatDoesNotGrowWithItsSteps) {
  const LSTM lstm(4, 8);
  const auto slopes =
      compile([&](T x) { return with_gradient([&] { return sum(lstm(x)); }, lstm).gradients; });
  const auto lines = [&](int64_t steps) {
    return std::ranges::count(slopes.graph(ones({2, steps, 4})), '\n');
  };
  EXPECT_EQ(lines(2000), lines(20));
}

TEST(Sequences, LengthsGiveWhatEachSampleGivesAlone) {
  on_every_target([](const Target& on) {
    seed(0);
    const auto layer = to(Bidirectional<LSTM>(2, 3), on.device);
    const std::vector<int64_t> lengths = {4, 1, 3};
    const Tensor counts = on.tensor(lengths, {3});
    const Tensor is_real = reshape(arange(4).to(on.device), {4, 1}) < reshape(counts, {3, 1, 1});
    const Tensor x = where(is_real, randn({3, 4, 2}).to(on.device), NAN);
    const auto [y, last, slopes] = on.prepare([&](T all, T each) {
      return std::tuple(layer(all, each), layer.forward.run(all, {.lengths = each}).state,
                        with_gradient([&] { return sum(layer(all, each)); }, layer).gradients);
    })(x, counts);
    const Param& weight = layer.backward.cell.weight_hh;
    Tensor slope = weight * 0;
    for (int64_t sample = 0; sample < 3; ++sample) {
      const Tensor alone = slice(select(x, 0, sample), 0, {0, lengths[sample]});
      const auto ahead = layer.forward.return_state(alone);
      const Tensor both = concatenate({ahead.y, flip(layer.backward(flip(alone, 0)), 0)}, 1);
      const Tensor padding = zeros({4 - lengths[sample], 6}).to(on.device);
      EXPECT_TRUE(is_close(select(y, 0, sample), concatenate({both, padding}), 1e-5));
      EXPECT_TRUE(is_close(select(last.c, 0, sample), ahead.state.c, 1e-5));
      slope = slope + with_gradient([&] { return sum(layer(alone)); }, layer).gradients[weight];
    }
    EXPECT_TRUE(is_close(slopes[weight], slope, 1e-5));
    EXPECT_TRUE(fails_with([&] { values_of(layer(x, counts + 1)); }, {"length", "5"}));
  });
  EXPECT_THAT(paths_of(Bidirectional<GRU>(1, 1)), ::testing::Contains("weight_ih_l0_reverse"));
}

TEST(UpdateSlice, ReplacesPositionsAndHasAGradient) {
  on_every_target(
      [](const Target& on) {
        const Tensor x = on.tensor({1, 2, 3, 4, 5, 6}, {2, 3}), part = on.tensor({7, 8}, {2, 1});
        const Tensors found = on.prepare([](T whole, T values, T start) {
          const auto weighed = [&](T a, T b) { return sum(update_slice(a, 1, start, b) * whole); };
          return Tensors{update_slice(whole, -1, 2, values),
                         gradient([&](T a) { return weighed(a, values); }, whole),
                         gradient([&](T b) { return weighed(whole, b); }, values)};
        })(x, part, on.tensor<int64_t>({1}, {}));
        EXPECT_TRUE(holds(found[0], {1, 2, 7, 4, 5, 8}));
        EXPECT_TRUE(holds(found[1], {1, 0, 3, 4, 0, 6}));
        EXPECT_TRUE(holds(found[2], {2, 5}));
        EXPECT_TRUE(holds(x, {1, 2, 3, 4, 5, 6}));
        EXPECT_TRUE(fails_with<ShapeError>([&] { update_slice(x, 1, 3, part); }, {"0 to 2", "3"}));
      },
      OpenCl::run);
}

TEST(UpdateSlice, WritesACacheInPlaceWithOnePlan) {
  on_every_target([](const Target& on) {
    if (!on.compiled) return;
    const State cache(zeros({2, 64, 2}).to(on.device));
    const auto append = compile([&](T x, int64_t position) {
      const Tensor total_before = sum(cache);
      cache.set(update_slice(cache, 1, position, x * position));
      return sum(cache) - total_before;
    });
    const Tensor x = ones({2, 1, 2}).to(on.device);
    append(x, 0);
    const Tensor held = cache;
    append(x, 1);
    const auto memory = [&] { return Internals::data(cache.value()).buffer(); };
    const core::Buffer first = memory();
    EXPECT_THAT(plans_made([&] {
                  for (int position = 2; position < 64; ++position)
                    EXPECT_TRUE(holds(append(x, position), {4.0 * position}));
                }),
                ::testing::IsEmpty());
    EXPECT_EQ(memory(), first);
    EXPECT_TRUE(holds(sum(held), {0}));
  });
}

TEST(UpdateSlice, IsOneKernelThatTouchesOnlyTheSlice) {
  const State cache(zeros({4, 8192, 8}));
  const auto append = compile([&](T x) { cache.set(update_slice(cache, 1, 100, x)); });
  int64_t bytes = 0;
  for (const KernelTime& kernel : profile_kernels([&] { append(ones({4, 1, 8})); }).kernels)
    bytes += kernel.bytes;
  EXPECT_LT(bytes, 1024);
}

}  // namespace
}  // namespace ferry::testing
