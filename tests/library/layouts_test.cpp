// Layout assignment, which only a plan for one set of sizes has.

#include <random>

#include "support/comparing.hpp"
#include "support/fusing.hpp"
#include "tensor/apply.hpp"

namespace ferry::testing {
namespace {

using T = const Tensor&;

/// As PyTorch exports it.
Tensor group_norm(T x, int64_t groups) {
  const Tensor rows = reshape(x, {x.size(0), groups, -1});
  const ReduceOptions over{.axis = -1, .keep_axes = true};
  return reshape((rows - mean(rows, over)) / sqrt(var(rows, over) + 1e-5), x.shape());
}

Tensor shuffled(T x, int64_t groups) {
  return reshape(swap_axes(reshape(x, {x.size(0), groups, -1, x.size(2), x.size(3)}), 1, 2),
                 x.shape());
}

/// A convolution that keeps the channels.
Tensor mixed(T x) {
  const Tensor steps = arange(x.size(1) * x.size(1)).to(x.device(), x.dtype());
  return conv(x, reshape(sin(steps), {x.size(1), x.size(1), 1, 1}) / x.size(1));
}

TEST(Layouts, ConvolutionsFindTheirChannelsLastAfterFewKernels) {
  const struct {
    const char* name;
    Tensor (*f)(T);
    int kernels;
  } cases[] = {
      {"group norm", [](T x) { return mixed(swish(group_norm(mixed(x), 4))); }, 4},
      {"channel shuffle", [](T x) { return mixed(shuffled(mixed(x), 2)); }, 3},
      {"dense layer on the pixels",
       [](T x) {
         const Tensor weight = reshape(mean(x, {.axis = 0}), {16, 16});
         return mixed(x + permute(matmul(permute(x, {0, 2, 3, 1}), weight), {0, 3, 1, 2}));
       },
       3},
      {"nearest neighbours and a sum",
       [](T x) {
         const Tensor coarse = conv(x, ones({16, 16, 2, 2}), {.stride = 2});
         return mixed(tanh(upsample_nearest(coarse, {.scale = 2}) + x));
       },
       3},
      {"branches that are concatenated",
       [](T x) {
         return mixed(tanh(concatenate({relu(mixed(x)), mixed(mixed(x))}, 1)));
       },
       4},
      {"a branch and its input",
       [](T x) {
         return mixed(concatenate({x, relu(mixed(x)), 2 * x}, 1));
       },
       3},
      {"a pool's gradient and its sum",
       [](T x) {
         const auto loss = [](T y) { return sum(square(max_pool(y, {2, 2}))); };
         return sum(gradient(loss, x) * x, {.axis = {0, 2, 3}});
       },
       2},
  };
  for (const auto& [name, f, kernels] : cases) {
    const auto traced = [&, f = f](Trace& trace) {
      const core::Layout image = core::dense_layout({2, 16, 4, 4}, core::channels_last_order(4));
      return f(trace.add_input(core::cpu::backend(), {DType::f32, image}));
    };
    const std::vector<core::Group> groups = groups_of(traced, &hopper);
    EXPECT_EQ(std::ranges::count(groups, false, &core::Group::is_invariant), kernels) << name;
    for (const core::Group& group : groups) {
      if (!std::holds_alternative<core::Convolution>(group.root)) continue;
      EXPECT_EQ(group.prologues[0].reads[0].operand.layout.strides[1], 1) << name;
    }
  }
}

/// One step of a program, on [2, 12, 4, 6].
Tensor step(std::mt19937& random, T x, T earlier) {
  const auto pick = [&](const std::vector<int64_t>& all) { return all[random() % all.size()]; };
  const Shape& shape = x.shape();
  const int64_t factor = pick({2, 3, 4, 6});
  switch (random() % 14) {
    case 0: return mixed(x);
    case 1: return group_norm(x + earlier, factor);
    case 2: return shuffled(x, factor);
    case 3: return tanh(x) * earlier + x;
    case 4: return upsample_nearest(max_pool(x, {2, 2}), {.scale = 2}) + x;
    case 5: return upsample_bilinear(mean_pool(x, {2, 3}), {.size = {4, 6}}) - x;
    case 6: {
      std::vector<int64_t> axes = {0, 1, 2, 3};
      std::ranges::shuffle(axes, random);
      return reshape(permute(x, axes), shape);
    }
    case 7: {
      const auto axis = static_cast<int>(random() % 4);
      return concatenate({chunk(x, 2, axis)[1], flip(chunk(earlier, 2, axis)[0], axis)}, axis);
    }
    case 8: return reshape(softmax(reshape(x, {-1, pick({2, 8, 9, 24, 36})})), shape) + x;
    case 9: return reshape(pixel_shuffle(x, 2), shape);
    case 10: {
      const Tensor rows = reshape(x, {24, 24});
      return reshape(tanh(matmul(rows, reshape(earlier, {24, 24})) / 24), shape) + x;
    }
    case 11: {
      const Tensor rows = reshape(x, {factor, -1, pick({2, 4})});
      const Tensor places = argmax(rows, {.axis = 1, .keep_axes = true});
      return reshape(rows + 0.01 * places, shape);
    }
    case 12: {
      const Tensor parts = concatenate({tanh(mixed(x)), earlier, mixed(earlier) + x}, 1);
      const Tensor more = concatenate({sin(parts) * mean(earlier), mixed(2 * x)}, 1);
      return sum(reshape(more, {2, 4, 12, 4, 6}), {.axis = 1});
    }
    default:
      return x * broadcast_to(mean(earlier, {.axis = pick({0, 1, 3}), .keep_axes = true}), shape) +
             x;
  }
}

Tensors value_and_slope(int number, T input) {
  const auto program = [number](T x) {
    std::mt19937 random(number);
    Tensors values = {x};
    for (int i = 0; i < 6; ++i)
      values.push_back(step(random, values.back(), values[random() % values.size()]));
    return values.back();
  };
  return {program(input), gradient([&](T x) { return sum(sin(program(x))); }, input)};
}

/// In deterministic mode every plan is one for just its sizes.
class HotLayouts : public ::testing::Test {
 protected:
  HotLayouts() { set_deterministic(true); }
  ~HotLayouts() override { set_deterministic(false); }
};

TEST_F(HotLayouts, RandomProgramsKeepTheirValuesAndGradients) {
  for (const Device& device : devices()) {
    if (!has_f64(device)) continue;
    for (int number = 0; number < (device == Device()        ? 300
                                   : compiles_slowly(device) ? 1
                                                             : 20);
         ++number) {
      seed(number);
      const Tensor noise = randn({2, 12, 4, 6}, DType::f64);
      const Tensor x = number % 2 == 0 ? in_order(noise, core::channels_last_order(4)) : noise;
      const Tensors expected = value_and_slope(number, x);
      const Tensors found = compile([&](T y) { return value_and_slope(number, y); })(x.to(device));
      for (size_t i = 0; i < found.size(); ++i)
        ASSERT_TRUE(is_close(found[i], expected[i], 1e-8)) << number << " on " << device.name();
    }
  }
}

}  // namespace
}  // namespace ferry::testing
