// An operation on halves is worked in f32 and rounded once, whether it is fused or not.

#include <random>

#include "support/comparing.hpp"

namespace ferry::testing {
namespace {

using T = const Tensor&;

Tensor half(const Target& on, const std::vector<float>& values, const Shape& shape) {
  return f16(on.tensor(values, shape));
}

/// The layer with these values in its weight and bias, in f16 on the device.
template <class Layer>
Layer half_layer(Layer layer, double weight, double bias, const Target& on) {
  layer.weight.set(full_like(layer.weight, weight));
  layer.bias.set(full_like(layer.bias, bias));
  return to(f16(layer), on.device);
}

struct Case {
  const char* name;
  Tensor (*f)(T);
  std::vector<float> x;
  std::vector<double> expected;
};

TEST(Halves, AreRoundedBetweenFusedOperations) {
  const Case cases[] = {
      {"sum", [](T x) { return f32(x + 1); }, {2048}, {2048}},
      {"overflow", [](T x) { return f32(x * x); }, {5000}, {inf}},
      {"argmax", [](T x) { return argmax(x + 2048); }, {0, 0.5}, {0}},
      {"cancelling", [](T x) { return sqrt(x - (x + 1)); }, {2048}, {0}},
      {"floor", [](T x) { return floor(x + 0.75); }, {1024}, {1025}},
      {"after a reduction", [](T x) { return f32(sum(x)); }, {2048, 1}, {2048}},
      {"before a reduction", [](T x) { return sum(x + 2048) - 4096; }, {1, 3, -2048}, {4}},
      {"after a product", [](T x) { return f32(matmul(x, x)); }, {300, 0}, {inf}},
      {"a number", [](T x) { return f32(where(x > 0, x, 0.1)); }, {0}, {0.0999755859375}},
      {"in a Pointwise",
       [](T x) { return Pointwise([](T y) { return f32(y + 1); })(x); },
       {2048},
       {2048}},
  };
  on_every_target(
      [&](const Target& on) {
        for (const auto& [name, f, x, expected] : cases) {
          EXPECT_TRUE(holds(on.prepare(f)(half(on, x, {x.size()})), expected, 0)) << name;
        }
      },
      OpenCl::run);
}

TEST(Halves, AttentionScalesItsScoresBeforeItRounds) {
  on_every_target([](const Target& on) {
    // 20 features are too few for the fused kernel on any device.
    for (const int64_t features : {64, 20}) {
      const auto attend = [&](bool is_masked, DType autocast) {
        return on.prepare([=](T q) {
          const Autocast scope(autocast);
          const Tensor k = concatenate({full_like(q, 30), full_like(q, 29)});
          const Tensor v = concatenate({full_like(q, 1), full_like(q, 3)});
          const Tensor mask = is_masked ? ones({2}, DType::boolean).to(on.device) : Tensor();
          return select(dot_product_attention(q, k, v, {.mask = mask}).y, 1, 0);
        });
      };
      const Tensor q = full({1, features}, 2560.0 / features).to(on.device);
      EXPECT_TRUE(holds(attend(false, DType::f32)(f16(q)), {1}));
      EXPECT_TRUE(holds(attend(true, DType::f32)(f16(q)), {1}));
      EXPECT_TRUE(holds(attend(false, DType::f32)(f16(-q)), {3}));
      EXPECT_TRUE(holds(attend(false, DType::f16)(q), {1}));
    }
  });
}

TEST(Halves, AttentionsGradientIsADifferenceOfLargeProducts) {
  on_every_target([](const Target& on) {
    const auto slope = [](T q) {
      const Tensor k = concatenate({zeros_like(q), ones_like(q)});
      const Tensor v = concatenate({full_like(q, 20000), full_like(q, 20016)});
      return gradient([&](T at) { return sum(f32(dot_product_attention(at, k, v).y)); }, q);
    };
    EXPECT_TRUE(holds(on.prepare(slope)(half(on, {0, 0, 0, 0}, {1, 4})), {8, 8, 8, 8}));
  });
}

TEST(Halves, ALayerRoundsOnlyItsOutput) {
  on_every_target(
      [](const Target& on) {
        const auto gives = [&](const auto& layer, const Shape& shape) {
          Tensor y =
              on.prepare(half_layer(layer, 200, -40000, on))(f16(full(shape, 200)).to(on.device));
          EXPECT_EQ(y.dtype(), DType::f16) << layer.description();
          return y;
        };
        EXPECT_TRUE(holds(gives(Dense(2, 1), {1, 2}), {40000}));
        EXPECT_TRUE(holds(gives(Conv({2}, 1, 1), {1, 1, 2}), {40000}));
        EXPECT_TRUE(holds(gives(ConvTranspose({1}, 2, 1), {1, 2, 1}), {40000}));
        const Scale scale = half_layer(Scale(1), 400, -40000, on);
        EXPECT_TRUE(holds(on.prepare(scale)(half(on, {200}, {1})), {40000}));
        const Bilinear bilinear = half_layer(Bilinear(1, 2, 1), 200, 0, on);
        EXPECT_TRUE(holds(on.prepare([&](T a, T b) { return bilinear(a, b); })(
                              half(on, {0.5}, {1}), half(on, {200, 200}, {2})),
                          {40000}));
      },
      OpenCl::run);
}

TEST(Halves, MeetIntegersThatTheyCannotHold) {
  on_every_target([](const Target& on) {
    const Tensor count = on.tensor<int64_t>({131072}, {1});
    EXPECT_TRUE(
        holds(on.prepare([](T x, T n) { return x / n; })(half(on, {32768}, {1}), count), {0.25}));
    const auto angle = [](T positions, T frequency) {
      const Autocast autocast(DType::bf16);
      return cos(matmul(positions, frequency));
    };
    EXPECT_TRUE(holds(on.prepare(angle)(on.tensor({257, 2049}, {2, 1}), on.tensor({1}, {1, 1})),
                      {std::cos(257), std::cos(2049)}));
  });
}

TEST(Halves, GradientsNeedOnlyFitInTheEnd) {
  const Case cases[] = {
      {"an f32 gradient",
       [](T x) { return sum(x * f32(full_like(x, 0x1p-10))) * 0x1p20; },
       {1},
       {1024}},
      {"the terms of a broadcast",
       [](T x) {
         return 4 * sum(f32(x * concatenate({full_like(x, 30000), full_like(x, -29984)})));
       },
       {0},
       {64}},
      {"a variance", [](T x) { return f32(var(x)) * 0x1p-24; }, {-32768, 32768}, {-0x1p-9, 0x1p-9}},
  };
  on_every_target([&](const Target& on) {
    for (const auto& [name, f, x, expected] : cases) {
      const auto slope = on.prepare([f = f](T at) { return gradient(f, at); });
      EXPECT_TRUE(holds(slope(half(on, x, {x.size()})), expected, 0)) << name;
    }
  });
}

TEST(Halves, GradientsFromManyUsesAddUpInF32) {
  const Tensor one = ones({1}, DType::bf16);
  const auto in_a_loop = [](T w) {
    Tensor total = zeros({1});
    for (int i = 0; i < 512; ++i) total += w;
    return total;
  };
  EXPECT_TRUE(holds(gradient(in_a_loop, one), {512}));
  on_every_target([&](const Target& on) {
    const auto slope = [](T table, T rows) {
      return gradient([&](T w) { return sum(f32(gather(w, rows))); }, table);
    };
    EXPECT_TRUE(holds(on.prepare(slope)(one.to(on.device), zeros({4096}, DType::i64).to(on.device)),
                      {4096}));
  });
}

TEST(Halves, ARecurrentStateKeepsSmallSteps) {
  seed(0);
  GRU gru(1, 1);
  LSTM lstm(1, 1);
  for (const Param& param : trainables(std::tie(gru, lstm))) param.set(zeros_like(param));
  // Both take a thousandth of a new value at each step.
  gru.cell.bias_ih.set(Tensor({0.F, 7.F, 3.F}, {3}));
  lstm.cell.bias_ih.set(Tensor({-7.F, 20.F, 3.F, 20.F}, {4}));
  const Tensor x = zeros({1500, 1});
  for (const AnyLayer& layer : std::vector<AnyLayer>{gru, lstm}) {
    EXPECT_TRUE(is_close(bf16(layer)(bf16(x)), layer(x), 0.005)) << layer.description();
  }
}

struct Stored {
  Param weight{full({2}, 0.1)}, huge{full({1}, 1e5)}, tiny{full({2}, 1e-8)};
  Tensor mask = Tensor({0.F, -3e38F}, {2}), frequencies = full({1}, 0.1), signs = ones({2});
  State variance{ones({1})};
  FERRY_LAYER(weight, huge, tiny, mask, frequencies, signs, variance)
};

TEST(Halves, ACastLeavesAloneWhatItWouldSpoil) {
  const Stored model = f16(Stored{});
  for (const auto& [name, value] : state(model)) {
    EXPECT_EQ(value.dtype(), name == "weight" || name == "signs" ? DType::f16 : DType::f32) << name;
  }
  EXPECT_EQ(bf16(Stored{}).huge.dtype(), DType::bf16);
  model.variance.set(full({1}, 3, DType::f16));
  EXPECT_TRUE(holds(model.variance, {3}));
}

/// Of two [4, 8] tensors, to one that broadcasts to that shape. Each is one operation in PyTorch.
struct Operation {
  const char* name;
  Tensor (*f)(T, T);
  bool is_elementwise = false;
};

Tensor as_image(T x) { return reshape(x, {1, 4, 8}); }

const Operation operations[] = {
    {"add", [](T a, T b) { return a + b; }, true},
    {"subtract", [](T a, T b) { return a - b; }, true},
    {"multiply", [](T a, T b) { return a * b; }, true},
    {"divide", [](T a, T b) { return a / b; }, true},
    {"shrink", [](T a, T) { return a * 0x1p-17; }, true},
    {"grow", [](T a, T) { return a * 0x1p17; }, true},
    {"shift", [](T a, T) { return a + 3; }, true},
    {"where", [](T a, T b) { return where(a < b, a, -b); }, true},
    {"sqrt", [](T a, T) { return sqrt(a); }, true},
    {"exp", [](T a, T) { return exp(a); }, true},
    {"sigmoid", [](T a, T) { return sigmoid(a); }, true},
    {"gelu", [](T a, T) { return gelu(a); }, true},
    {"hard_swish", [](T a, T) { return hard_swish(a); }, true},
    {"softplus", [](T a, T) { return softplus(a); }, true},
    {"sum", [](T a, T) { return sum(a, {.axis = 1, .keep_axes = true}); }},
    {"mean", [](T a, T) { return mean(a, {.axis = 0, .keep_axes = true}); }},
    {"var", [](T a, T) { return var(a, {.axis = 1, .keep_axes = true}); }},
    {"logsumexp", [](T a, T) { return logsumexp(a, {.axis = 1, .keep_axes = true}); }},
    {"cumsum", [](T a, T) { return cumsum(a); }},
    {"softmax", [](T a, T) { return softmax(a); }},
    {"log_softmax", [](T a, T) { return log_softmax(a); }},
    {"layer norm", [](T a, T) { return LayerNorm(8, {.affine = false})(a); }},
    {"rms norm", [](T a, T) { return RMSNorm(8, {.affine = false})(a); }},
    {"group norm",
     [](T a, T) { return squeeze(GroupNorm(4, 2, {.affine = false})(as_image(a)), 0); }},
    {"matmul",
     [](T a, T b) {
       return matmul(slice(a, 1, {0, 4}), b);
     }},
    {"conv",
     [](T a, T b) {
       return squeeze(conv(as_image(a), unsqueeze(slice(b, 1, {0, 3}), 1), {.pad = 1, .groups = 4}),
                      0);
     }},
    {"mean pool",
     [](T a, T) { return squeeze(mean_pool(as_image(a), {64}, {.ceil_mode = true}), 0); }},
    {"lp pool", [](T a, T) { return squeeze(lpnorm_pool(as_image(a), 2, {8}), 0); }},
    {"attention", [](T a, T b) { return dot_product_attention(a, b, a, {.nheads = 2}).y; }},
};

class HalfProgram {
 public:
  explicit HalfProgram(unsigned seed) : random_(seed) {
    for (size_t values = 2; values < 7; ++values) {
      steps_.push_back(
          {&operations[below(std::size(operations))], values - 1 - below(2), below(values)});
    }
  }

  /// Near the largest f16, its square root, the end of its whole numbers, 1, or its least.
  Tensor random_input() {
    constexpr float sizes[] = {65504, 300, 2050, 1, 0x1p-14F};
    const float size = sizes[below(std::size(sizes))];
    std::vector<float> values(32);
    for (float& value : values)
      value = size * (1 - below(1000) / 2000.F) * (below(3) == 0 ? -1 : 1);
    return f16(Tensor(values, {4, 8}));
  }

  size_t size() const { return steps_.size(); }
  const Operation& operation(size_t step) const { return *steps_[step].operation; }

  /// `values` holds the two inputs, and the results of the steps before.
  Tensor step(size_t number, const Tensors& values, DType dtype) const {
    const auto& [operation, a, b] = steps_[number];
    return broadcast_to(operation->f(values[a].to(dtype), values[b].to(dtype)), {4, 8});
  }

  /// The inputs and each step's result. Each is worked in `dtype`, and rounded to f16.
  Tensors run(T x, T y, DType dtype) const {
    Tensors values = {x, y};
    for (size_t number = 0; number < size(); ++number)
      values.push_back(f16(step(number, values, dtype)));
    return values;
  }

 private:
  struct Step {
    const Operation* operation;
    size_t a, b;
  };

  size_t below(size_t limit) { return random_() % limit; }

  std::mt19937 random_;
  std::vector<Step> steps_;
};

/// Within two steps of f16, of each element or of the largest, wherever `exact` fits f16.
::testing::AssertionResult agrees_where_finite(T found, T exact, bool each_alone) {
  const std::vector<double> ours = values_of(found), theirs = values_of(exact);
  const auto largest = max(where(abs(exact) <= 65504, abs(exact), 0)).item<double>();
  for (size_t i = 0; i < ours.size(); ++i) {
    const double size = each_alone ? std::abs(theirs[i]) : largest;
    if (!(std::abs(theirs[i]) <= 65504) || std::abs(ours[i] - theirs[i]) <= 0x1p-9 * size + 0x1p-24)
      continue;
    return ::testing::AssertionFailure()
           << "element " << i << " is " << ours[i] << ", not " << theirs[i];
  }
  return ::testing::AssertionSuccess();
}

TEST(Halves, RandomProgramsAreRightWhereverTheirResultsFit) {
  on_every_target([](const Target& on) {
    for (unsigned number = 0; number < (on.device == Device() ? 300 : 40); ++number) {
      SCOPED_TRACE("program " + std::to_string(number));
      HalfProgram program(number);
      const Tensor x = program.random_input(), y = program.random_input();
      const auto all = [&](T a, T b) { return program.run(a, b, DType::f16); };
      Tensors found = on.prepare(all)(x.to(on.device), y.to(on.device));
      for (Tensor& value : found) value = cpu(value);
      for (size_t step = 0; step < program.size(); ++step) {
        const Operation& operation = program.operation(step);
        EXPECT_TRUE(agrees_where_finite(found[step + 2], program.step(step, found, DType::f64),
                                        operation.is_elementwise))
            << operation.name;
      }
      // With one output, the other values stay inside the kernels.
      const Tensor last =
          on.prepare([&](T a, T b) { return all(a, b).back(); })(x.to(on.device), y.to(on.device));
      const Tensor is_lost = isfinite(program.run(x, y, DType::f64).back()) & !isfinite(cpu(last));
      EXPECT_EQ(sum(is_lost).item<int>(), 0);
    }
  });
}

}  // namespace
}  // namespace ferry::testing
