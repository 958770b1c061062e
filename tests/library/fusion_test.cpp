// What plans save beyond joining elementwise work: passes over memory, and work on unchanged
// weights.

#include "compile/passes/fusion.hpp"

#include <random>

#include "compile/profile.hpp"
#include "support/comparing.hpp"
#include "support/fusing.hpp"
#include "tensor/autodiff/tape.hpp"

namespace ferry::testing {
namespace {

using T = const Tensor&;

std::vector<core::Group> groups_of(const std::function<Tensor(T)>& f, const Shape& shape,
                                   bool is_for_gpu = false) {
  const auto traced = [&](Trace& trace) {
    return f(trace.add_input(core::cpu::backend(), {DType::f32, core::row_major_layout(shape)}));
  };
  return testing::groups_of(traced, is_for_gpu ? &hopper : nullptr);
}

Tensor standardised(T x, const std::vector<int64_t>& axes) {
  const ReduceOptions over{.axis = axes, .keep_axes = true};
  return (x - mean(x, over)) * (1 / sqrt(var(x, over) + 1e-5));
}

/// What a layer norm's backward pass gives for its input, scale and shift, and for a bias before
/// it.
Tensor norm_gradients(T x) {
  const Tensor row = reshape(select(reshape(x, {-1, x.size(-1)}), 0, 0), {-1});
  Tape tape;
  const Tensor y = tape.watch(x), bias = tape.watch(row), scale = tape.watch(row),
               shift = tape.watch(row);
  const std::vector<Tensor> by =
      tape.gradients(sum((standardised(y + bias, {-1}) * scale + shift) * x));
  return by[0] + (by[1] + 2 * by[2] + 3 * by[3]) * (1.0 * x.size(-1) / x.elements());
}

TEST(Fusion, LeavesFewKernels) {
  const struct {
    const char* name;
    Tensor (*f)(T);
    Shape shape;
    size_t on_cpu, on_gpu;
  } cases[] = {
      {"pointwise", [](T x) { return tanh(transpose(x) * 2 + x) - 1; }, {8, 8}, 1, 1},
      {"two reductions", [](T x) { return sqrt(mean(x * x) + var(x)); }, {8, 8}, 1, 1},
      {"dense layer", [](T x) { return relu6(matmul(x, x) + x); }, {8, 8}, 1, 1},
      {"pool",
       [](T x) {
         return max_pool(relu6(x * 2), {2, 2});
       },
       {2, 3, 8, 8},
       1,
       1},
      {"whole tensor's norm",
       [](T x) { return (x - mean(x)) / sqrt(var(x) + 1e-5); },
       {8, 8},
       2,
       2},
      {"layer norm", [](T x) { return standardised(x, {1}); }, {8, 80}, 2, 1},
      {"layer norm's gradients", norm_gradients, {2, 4, 80}, 4, 3},
      {"softmax", [](T x) { return softmax(x); }, {8, 80}, 4, 1},
      {"batch norm",
       [](T x) {
         return standardised(conv(x, x), {0, 2, 3});
       },
       {4, 3, 2, 2},
       3,
       2},
      {"padded pool",
       [](T x) {
         return max_pool(relu(conv(x, x, {.pad = 2})), {3, 3}, {.pad = 1});
       },
       {4, 3, 2, 2},
       2,
       2},
  };
  const auto in_each_call = [](const std::vector<core::Group>& groups) {
    return std::ranges::count(groups, false, &core::Group::is_invariant);
  };
  for (const auto& [name, f, shape, on_cpu, on_gpu] : cases) {
    EXPECT_EQ(in_each_call(groups_of(f, shape)), on_cpu) << name;
    EXPECT_EQ(in_each_call(groups_of(f, shape, true)), on_gpu) << name;
  }
}

TEST(Fusion, AReductionThatMostlyReadsOtherTensorsStaysOutOfTheEpilogue) {
  for (const int others : {1, 4}) {
    const auto f = [&](T x) {
      Tensor terms = matmul(x, x);
      for (int i = 0; i < others; ++i)
        terms = terms * Tensor(std::vector<float>(64 * 64, i), x.shape());
      return sum(terms, {.axis = 0});
    };
    EXPECT_EQ(groups_of(f, {64, 64}, true).size(), others == 1 ? 1 : 2);
  }
}

TEST(Fusion, AnAccumulatorReachesMemoryRounded) {
  const Dense layer = bf16(Dense(32, 32));
  const auto step = [&](T x) {
    const auto loss = [&](T z) { return sum(square(matmul(gelu(layer(z)), layer.weight))); };
    return gradient(loss, x.to(DType::bf16));
  };
  for (const core::Group& group : groups_of(step, {64, 32}, true)) {
    for (const core::Access& write : group.all_writes())
      EXPECT_EQ(write.operand.dtype, DType::bf16);
  }
}

TEST(Fusion, ABiasesGradientIsSummedByTheProductThatMakesTheWeights) {
  const Dense layer = bf16(Dense(64, 64));
  const auto kernels_for = [&](bool wants_bias) {
    const auto step = [&](T x) {
      const Tensor rounded = x.to(DType::bf16);
      const auto loss = [&] { return sum(layer(rounded) * rounded); };
      const Gradients slopes = with_gradient(loss, layer).gradients;
      return matmul(slopes[layer.weight],
                    unsqueeze(wants_bias ? slopes[layer.bias] : Tensor(layer.bias), 1));
    };
    return groups_of(step, {4096, 64}, true);
  };
  const auto sums_a_factor = [](const core::Group& group) {
    return group.side && group.side->factor.has_value();
  };
  EXPECT_EQ(std::ranges::count_if(kernels_for(true), sums_a_factor), 1);
  EXPECT_EQ(std::ranges::count_if(kernels_for(false), sums_a_factor), 0);
}

TEST(Fusion, OnAGpuAWeightGradientGoesBeforeItsDataGradient) {
  const auto step = [&](T x) {
    Tape tape;
    const Tensor input = tape.watch(x), weight = tape.watch(slice(slice(x, 2, {0, 3}), 3, {0, 3}));
    const std::vector<Tensor> slopes = tape.gradients(sum(square(conv(input, weight))));
    return conv(slopes[0], slopes[1]);
  };
  using core::Direction;
  for (const bool is_for_gpu : {false, true}) {
    std::vector<Direction> order;
    for (const core::Group& group : groups_of(step, {2, 4, 8, 8}, is_for_gpu)) {
      if (const auto* op = std::get_if<core::Convolution>(&group.root))
        order.push_back(op->direction);
    }
    EXPECT_EQ(order.at(1), is_for_gpu ? Direction::weight_gradient : Direction::data_gradient);
  }
}

TEST(Fusion, AHalfIsStoredRatherThanItsWidening) {
  const auto f = [](T x) {
    const Tensor wide = f32(bf16(tanh(x) * flip(x, 0) + flip(x, 1)));
    return sum(wide, {.axis = 0}) + sum(flip(wide, 0), {.axis = 1});
  };
  for (const core::Group& group : groups_of(f, {512, 512}, true)) {
    for (const core::Access& write : group.all_writes())
      EXPECT_LE(write.operand.distinct_bytes(), 512 * 512 * 2);
  }
}

TEST(Fusion, UsesThatSendNoGradientCostNothing) {
  const auto work_with = [](int unused_views) {
    const auto step = [&](T input) {
      const Tensor x = input.to(DType::bf16);
      const auto loss = [&](T z) {
        const Tensor y = matmul(z, x);
        for (int i = 0; i < unused_views; ++i) select(y, 0, i);
        return sum(square(matmul(x, y)));
      };
      return gradient(loss, x);
    };
    size_t instructions = 0;
    for (const core::Group& group : groups_of(step, {32, 32}))
      instructions += group.epilogue.expr.code.size();
    return instructions;
  };
  EXPECT_EQ(work_with(3), work_with(0));
}

/// On every device, against eager f64. Those that compile slowly get only the first shape.
void expect_agreement(const std::function<Tensor(T)>& f, const std::vector<Shape>& shapes,
                      double tolerance) {
  for (const Device& device : devices()) {
    for (const Shape& shape :
         std::span(shapes).first(compiles_slowly(device) ? 1 : shapes.size())) {
      seed(5);
      const Tensor x = randn(shape);
      EXPECT_TRUE(is_close(compile(f)(x.to(device)), f(x.to(DType::f64)), tolerance))
          << to_string(shape) << " on " << device.name();
    }
  }
}

TEST(Fusion, RowsKeepTheirValues) {
  const std::vector<Shape> shapes = {{3, 5, 12}, {67, 768}, {9, 197}, {2, 5000}, {130, 2}};
  expect_agreement([](T x) { return softmax(3 * x); }, shapes, 1e-6);
  expect_agreement(
      [](T x) {
        return gradient(
            [&](T y) {
              return sum(
                  standardised(y + 8 * arange(x.size(-1)).to(x.device()) / x.size(-1), {-1}) *
                  sin(x));
            },
            x);
      },
      shapes, 1e-4);
  expect_agreement(norm_gradients, {{3, 5, 12}, {2100, 768}, {9, 197}, {2, 5000}, {1300, 3}}, 1e-4);
  // The rows wait for the columns' means, and so cannot gather them.
  expect_agreement([](T x) { return standardised(x - mean(x, {.axis = 0}), {-1}); }, {{67, 96}},
                   1e-5);
  expect_agreement([](T x) { return softmax(3 * x); }, {{130, 20008}}, 1e-6);
  expect_agreement([](T x) { return x * argmax(x, {.axis = -1, .keep_axes = true}); }, shapes,
                   1e-6);
}

TEST(Fusion, StatisticsOnTheSideLoseNothingToALargeMean) {
  const auto spread = [](T x) {
    const Tensor y =
        conv(x, ones({8, 1, 3, 3}, x.dtype()).to(x.device()), {.pad = 1, .groups = 8}) + 30000;
    return var(y, {.axis = {0, 2, 3}});
  };
  expect_agreement(spread, {{4, 8, 12, 12}, {32, 8, 28, 28}}, 1e-3);
}

TEST(Fusion, APoolIgnoresWhatLiesInItsPadding) {
  const auto pooled = [](T x) { return sum(max_pool(x - 9, {3, 3}, {.stride = 2, .pad = 1}) * 2); };
  expect_agreement([&](T x) { return gradient(pooled, x) + pooled(x) / 1000; }, {{2, 4, 6, 7}},
                   1e-5);
}

size_t steps_of(const std::function<void()>& call) {
  const core::Profile profile;
  call();
  return profile.steps().size();
}

TEST(Fusion, AClampMovesPastAPoolWithTheSameGradient) {
  using Activation = Tensor (*)(T);
  static const Pointwise falling([](T x) { return where(x <= 5, 5, where(x >= 2, 2, x)); });
  const std::pair<Activation, bool> cases[] = {{relu, true},
                                               {relu6, true},
                                               {[](T x) { return maximum(x, 0); }, false},
                                               {[](T x) { return falling(x); }, false}};
  for (const auto& [activation, moves] : cases) {
    // Whole numbers, for ties at the bounds and between them.
    const auto f = [activation = activation](T x) {
      return gradient(
          [&](T y) {
            return sum(square(1 + max_pool(activation(y), {3, 3}, {.stride = 2, .pad = 1})));
          },
          floor(3 * x));
    };
    expect_agreement(f, {{2, 3, 9, 9}}, 0);
    const std::vector<core::Group> groups = groups_of(f, {2, 3, 9, 9});
    const auto& code = groups.back().epilogue.expr.code;
    const auto compares = [](const core::Instruction& one) { return core::is_comparison(one.op); };
    EXPECT_EQ(std::ranges::none_of(code, compares), moves);
  }
}

TEST(Fusion, WhatIsMadeOfWeightsFollowsEveryChangeToThem) {
  for (const Device& device : devices()) {
    if (compiles_slowly(device)) continue;
    const Param weight(ones({32, 32, 3, 3}).to(device));
    const auto apply = compile(
        [&](T x) { return conv(x, sqrt(weight), {.pad = 1}) + conv(x, weight, {.pad = 1}); });
    const auto quadruple = compile([&] { weight.set(4 * weight); });
    const Tensor x = ones({1, 32, 12, 12}).to(device);
    const auto largest = [&] { return max(apply(x)).item<float>() / (32 * 9); };
    EXPECT_EQ(largest(), 1 + 1);
    EXPECT_EQ(largest(), 1 + 1);
    quadruple();
    EXPECT_EQ(largest(), 2 + 4);
    quadruple();
    EXPECT_EQ(largest(), 4 + 16);
    weight.set(9 * ones_like(weight.value()));
    EXPECT_EQ(largest(), 3 + 9);
    EXPECT_EQ(steps_of([&] { apply(x); }), 2) << "the square root is taken in every call";
  }
}

/// Its numbers are small multiples of a power of two, so no order of rounding changes them.
Tensor random_expression(std::vector<Tensor> values, unsigned number) {
  using enum DType;
  constexpr DType types[] = {f32, f32, f32, f64, f16, bf16, bf16, i64, i32, i32, i16, i8};
  std::mt19937 random(number);
  const std::vector<Tensor> inputs = values;
  const auto recent = [&] { return values[values.size() - 1 - random() % 4 * (random() % 2)]; };
  for (int step = 0; step < 9; ++step) {
    const Tensor a = recent(), b = recent(), c = recent();
    const Tensor& given = inputs[random() % inputs.size()];
    const DType type = types[random() % std::size(types)];
    const std::function<Tensor()> choices[] = {
        [&] { return a + b; },
        [&] { return given - a; },
        [&] { return step % 3 == 0 ? a * given : -a; },
        [&] { return maximum(a, b); },
        [&] { return minimum(maximum(a, -2), 3); },
        [&] { return where(a < b, c, a); },
        [&] { return where(given <= a, b, c); },
        [&] { return abs(a); },
        [&] { return minimum(maximum(a, -99), 99).to(type); },
        [&] { return (a > 1).to(type); },
        [&] { return a.to(i32).to(type); }};
    values.push_back(choices[random() % std::size(choices)]());
  }
  return values.back().to(f32) + recent();
}

TEST(Fusion, ChangesNoRandomExpression) {
  seed(5);
  const auto quarters = [](const Shape& shape) { return floor(rand(shape) * 17) / 4 - 2; };
  const Tensor x = quarters({5, 67}), row = quarters({67}), column = quarters({5, 1}),
               one = quarters({});
  for (unsigned number = 0; number < 2000; ++number) {
    const auto f = [&](const Tensor& y) {
      return random_expression({one, column, row, y}, number);
    };
    ASSERT_EQ(values_of(compile(f)(x)), values_of(f(x))) << number;
  }
}

}  // namespace
}  // namespace ferry::testing
