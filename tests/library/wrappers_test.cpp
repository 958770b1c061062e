// Pointwise, recompute and compile change how a function runs, and never its gradient.

#include <random>

#include "support/comparing.hpp"

namespace ferry::testing {
namespace {

using T = const Tensor&;

Tensor straight_through(T x) {
  return custom_gradient(floor(x), {x}, [](T g) { return std::vector{g}; });
}

/// Its rule is not linear in the gradient.
Tensor clipping_gradient(T x) {
  return custom_gradient(x, {x}, [](T g) { return std::vector{clip(g, -0.5, 0.5)}; });
}

TEST(PointwiseGradient, FollowsTheRulesInItsFunction) {
  static const Pointwise inner([](T x) { return x * stop_gradient(x); });
  const struct {
    const char* name;
    Pointwise f;
    double slope, curvature;
  } cases[] = {
      {"straight through", Pointwise(straight_through), 1, 0},
      {"stopped", inner, 2.5, 0},
      {"nested", Pointwise([](T x) { return x * inner(x); }), 12.5, 5},
      {"clipped", Pointwise([](T x) { return 3 * clipping_gradient(x); }), 0.5, 0},
      {"all stopped", Pointwise(stop_gradient), 0, 0},
      {"root of a flat part", Pointwise([](T x) { return sqrt(relu(-x)); }), 0, 0},
      {"a gradient itself",
       Pointwise([](T x) { return gradient([](T y) { return y * y * y; }, x); }), 15, 6},
  };
  on_every_target([&](const Target& on) {
    for (const auto& [name, f, slope, curvature] : cases) {
      const auto first = [&f = f](T x) { return gradient([&](T y) { return sum(f(y)); }, x); };
      const auto second = [&](T x) { return gradient([&](T y) { return sum(first(y)); }, x); };
      EXPECT_TRUE(holds(on.prepare(first)(on.tensor({2.5}, {1})), {slope})) << name;
      EXPECT_TRUE(holds(on.prepare(second)(on.tensor({2.5}, {1})), {curvature})) << name;
    }
  });
}

TEST(PointwiseGradient, ReachesBroadcastArgumentsPastNumbers) {
  static const Pointwise f([](T x, T gain, T shift) { return straight_through(x * gain) * shift; });
  on_every_target([](const Target& on) {
    const auto slope = [](T x, T gain) {
      return gradient([&](T g) { return sum(f(x, g, 10)); }, gain);
    };
    EXPECT_TRUE(holds(on.prepare(slope)(on.tensor({1, 2}, {2}), on.tensor({3}, {})), {30}));
  });
}

TEST(RecomputedBlock, PassesGradientsToWhatItCaptures) {
  on_every_target([](const Target& on) {
    seed(0);
    const auto model = to(Chain{Dense(3, 3), Dense(3, 3), Dense(3, 3)}, on.device);
    const auto gradients_with = [&](const auto& wrap) {
      return on.prepare([&](T x) {
        const auto loss = [&] {
          Tensor memory = tanh(model[0](x));
          const auto by_value = [=](T h) { return tanh(model[1](h) * memory); };
          const auto by_reference = [&](T h, T gain) {
            return std::pair(sin(model[2](h) * memory), gain * memory);
          };
          const auto [y, extra] = wrap(by_reference)(wrap(by_value)(x), memory + 1);
          memory = Tensor();
          return sum(y * extra);
        };
        const Gradients gradients = with_gradient(loss, model).gradients;
        Tensors all;
        for (const Param& param : trainables(model)) all.push_back(gradients[param]);
        return all;
      })(ones({2, 3}).to(on.device));
    };
    const Tensors expected = gradients_with([](auto block) { return block; });
    const Tensors found = gradients_with([](auto block) { return recompute(block); });
    for (size_t i = 0; i < found.size(); ++i)
      EXPECT_TRUE(is_close(found[i], expected[i], 1e-6)) << i;
  });
}

TEST(RecomputedBlock, IsCalledOnceAndLeavesWhatItHandsOut) {
  int calls = 0;
  Tensor inner;
  const auto block = [&](T x) {
    ++calls;
    inner = x * x;
    return sin(inner);
  };
  const auto [value, back] = pullback(recompute(block), full({}, 2));
  EXPECT_TRUE(holds(inner, {4}));
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(holds(back(ones({})), {4 * std::cos(4)}));
  EXPECT_EQ(calls, 1);
}

using Operation = Tensor (*)(T, T);

constexpr Operation elementwise[] = {
    [](T a, T b) { return a + b; },
    [](T a, T b) { return a * b; },
    [](T a, T b) { return a / (2 + b * b); },
    [](T a, T b) { return maximum(a, b); },
    [](T a, T b) { return where(a > 0, b, 1); },
    [](T a, T b) { return a * stop_gradient(b); },
    [](T a, T b) { return pow(1 + abs(a), tanh(b)); },
    [](T a, T b) {
      return custom_gradient(a + b, {a, b}, [=](T g) { return std::vector{g * b, -g}; });
    },
    [](T a, T) { return straight_through(3 * a); },
    [](T a, T) { return clipping_gradient(a); },
    [](T a, T) { return sqrt(relu(a)); },
    [](T a, T) { return gelu(a); },
    [](T a, T) { return clip(a, -0.5, 0.5); },
    [](T a, T) { return sin(a); },
};

constexpr Operation others[] = {
    [](T a, T b) { return matmul(a, b) / 2; },
    [](T a, T b) { return a * mean(b, {.axis = 0}); },
    [](T a, T b) { return a - max(b, {.axis = 1, .keep_axes = true}); },
    [](T a, T b) { return dot_product_attention(a, b, b, {.nheads = 2}).y; },
    [](T a, T b) { return take_along_axis(a, argsort(b), 1); },
    [](T a, T) { return transpose(cumsum(a)); },
    [](T a, T) { return dropout(a, 0.25); },
    [](T a, T) { return recompute([](T y) { return softmax(y * y); })(a); },
    [](T a, T) { return gradient([](T y) { return sum(sin(y) * y); }, a); },
};

/// A function of two [4, 4] tensors.
std::function<Tensor(T, T)> random_function(unsigned seed, bool is_elementwise) {
  std::mt19937 random(seed);
  std::vector<std::tuple<Operation, size_t, size_t>> steps;
  for (size_t values = 2; values < 8; ++values) {
    const size_t pick =
        random() % (std::size(elementwise) + (is_elementwise ? 0 : std::size(others)));
    const size_t first = values - 1 - random() % 2, second = random() % values;
    steps.emplace_back(
        pick < std::size(elementwise) ? elementwise[pick] : others[pick - std::size(elementwise)],
        first, second);
  }
  return [steps](T x, T y) {
    Tensors values = {x, y};
    for (const auto& [operation, a, b] : steps) values.push_back(operation(values[a], values[b]));
    return values.back() + values[values.size() - 2];
  };
}

/// The gradient by both arguments, which are stacked in `xy`, and the gradient of its squares.
Tensors derivatives(const std::function<Tensor(T, T)>& f, T xy) {
  const auto first = [&](T at) {
    return gradient([&](T both) { return sum(sin(f(select(both, 0, 0), select(both, 0, 1)))); },
                    at);
  };
  return {first(xy), gradient([&](T at) { return sum(square(first(at))); }, xy)};
}

TEST(Wrappers, NeverChangeARandomFunctionsGradient) {
  on_every_target([](const Target& on) {
    for (unsigned number = 0; number < (on.device == Device() ? 120 : 6); ++number) {
      const bool is_elementwise = number % 2 == 0;
      const auto f = random_function(number, is_elementwise);
      std::vector<std::pair<const char*, std::function<Tensor(T, T)>>> wrapped = {
          {"nothing", f},
          {"compile", compile(f)},
          {"recompute", recompute(f)},
          {"recompute with a capture",
           [&](T x, Tensor y) { return recompute([&](T z) { return f(z, y); })(x); }}};
      if (is_elementwise) wrapped.emplace_back("Pointwise", Pointwise(f));
      const DType dtype = has_f64(on.device) ? DType::f64 : DType::f32;
      seed(number);
      const Tensor xy = randn({2, 4, 4}, dtype).to(on.device);
      seed(number);
      const Tensors expected = derivatives(f, xy);
      for (const auto& [name, g] : wrapped) {
        seed(number);
        const Tensors found = on.prepare([&g = g](T at) { return derivatives(g, at); })(xy);
        for (size_t order = 0; order < 2; ++order) {
          // A Pointwise keeps out the NaN of a branch that is not taken, where plain code may not.
          const Tensor counts = isfinite(expected[order]);
          EXPECT_TRUE(is_close(where(counts, found[order], 0), where(counts, expected[order], 0),
                               dtype == DType::f64 ? 1e-9 : 1e-3))
              << name << ", function " << number << ", order " << order + 1;
        }
      }
    }
  });
}

}  // namespace
}  // namespace ferry::testing
