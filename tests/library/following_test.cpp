// A compiled function gives what the function gives, whatever has changed since its last call.

#include <gmock/gmock.h>

#include <random>

#include "base/format.hpp"
#include "support/comparing.hpp"
#include "support/plans_made.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using T = const Tensor&;

struct Shift {
  Tensor offset;
  FERRY_LAYER(offset)
  Tensor operator()(T x) const { return x + offset; }
};

/// A function, all the kinds of things that it reads, and a way to change each.
class Program {
 public:
  Program(const Device& device, unsigned number) : device_(device), random_(number) {}

  std::pair<Tensor, double> operator()(T given, int64_t bound) const {
    Tensor x = chain_(dropout_(shift_(given * scale_)));
    for (const Dense& layer : layers_) x = x + tanh(layer(x));
    const int64_t length = x.size(1);
    x = x + slice(table_, 0, {start_, start_ + length});
    if (attends_) {
      const Tensor position = arange(length).to(device_);
      const Tensor is_seen = unsqueeze(position, 1) + bound >= position;
      x = matmul(softmax(where(is_seen, matmul(x, swap_axes(x, 1, 2)), -inf)), x);
    }
    if (joins_) x = concatenate({x, mean(x, {.axis = 1, .keep_axes = true})}, 1);
    x = reshape(swap_axes(x, 0, axis_), {-1, 4}) / static_cast<double>(length);
    total_.set(total_ * decay_ + sum(x, {.axis = 0}));
    return {x * total_, scale_ + static_cast<double>(length)};
  }

  void change() {
    switch (random_() % 16) {
      case 0: scale_ = static_cast<double>(random_() % 5) - 1; break;
      case 1: decay_ = random_() % 2 == 0 ? 0.5 : 0.25; break;
      case 2: start_ = random_() % 7; break;
      case 3: table_ = fresh({16, 4}); break;
      case 4: table_ = transpose(fresh({4, 16})); break;
      case 5: chain_[1] = random_() % 2 == 0 ? AnyLayer(sigmoid) : AnyLayer(relu); break;
      case 6: layers_.push_back(to(Dense(4, 4), device_)); break;
      case 7: layers_.resize(layers_.size() / 2, Dense(1, 1)); break;
      case 8: std::ranges::reverse(layers_); break;
      case 9: dropout_.p = (random_() % 4) / 4.0; break;
      case 10: set_mode(dropout_, random_() % 2 == 0 ? Mode::train : Mode::test); break;
      case 11:
        save(Shift{randn({4})}, scratch_.path("shift.safetensors"));
        load(shift_, scratch_.path("shift.safetensors"));
        break;
      case 12: chain_[0].as<Dense>().weight.set(fresh({4, 4})); break;
      case 13: chain_ = clone(chain_); break;
      case 14: (random_() % 2 == 0 ? attends_ : joins_) ^= true; break;
      default: axis_ = static_cast<int>(random_() % 3);
    }
  }

  Tensor input() {
    const int64_t batch = 1 + random_() % 3, length = 1 + random_() % 9;
    return random_() % 4 == 0 ? swap_axes(fresh({length, batch, 4}), 0, 1)
                              : fresh({batch, length, 4});
  }

  const State& total() const { return total_; }

 private:
  Tensor fresh(const Shape& shape) const { return randn(shape).to(device_); }

  Device device_;
  std::mt19937 random_;
  Scratch scratch_;
  double scale_ = 2, decay_ = 0.5;
  int64_t start_ = 0;
  int axis_ = 0;
  bool attends_ = true, joins_ = false;
  Tensor table_ = fresh({16, 4});
  Shift shift_{fresh({4})};
  Dropout dropout_{0.5};
  Chain chain_ = to(Chain{Dense(4, 4), relu, LayerNorm(4)}, device_);
  std::vector<Dense> layers_;
  State total_{fresh({4})};
};

void check_programs(const Device& device, unsigned programs, int calls) {
  for (unsigned number = 0; number < programs; ++number) {
    seed(number);
    Program program(device, number);
    const auto compiled = compile([&](T x, int64_t bound) { return program(x, bound); });
    Tensor x;
    for (int call = 0; call < calls; ++call) {
      SCOPED_TRACE(fmt::format("program {}, call {} on {}", number, call, device.name()));
      // Odd programs change often at one size, and even ones seldom at many.
      if (call == 0 || number % 2 == 0 || call % 8 == 0) x = program.input();
      if (number % 2 == 1 || call % 4 == 0) program.change();
      const Tensor before = program.total();
      seed(call);
      const auto [expected, expected_number] = program(x, call % 3);
      const Tensor after = program.total();
      program.total().set(before);
      seed(call);
      const auto [found, found_number] = compiled(x, call % 3);
      ASSERT_TRUE(is_close(found, expected, 1e-4));
      ASSERT_TRUE(is_close(program.total(), after, 1e-4));
      ASSERT_EQ(found_number, expected_number);
    }
  }
}

TEST(Following, CompiledEqualsEagerWhateverChanges) {
  for (const Device& device : devices()) {
    if (!compiles_slowly(device)) check_programs(device, device == Device() ? 24 : 4, 40);
  }
}

TEST(Following, GradientsAtAnySizeEqualEagerOnes) {
  for (const Device& device : devices()) {
    if (compiles_slowly(device)) continue;
    seed(1);
    const Chain model = to(Chain{Conv({3, 3}, 2, 4, {.activation = tanh, .pad = 1}), BatchNorm(4),
                                 MeanPool({2, 2}), GlobalMeanPool(), flatten, Dense(4, 3)},
                           device);
    const auto slopes = [&](T x) {
      return with_gradient([&] { return mean(square(model(x))); }, model).gradients;
    };
    const auto compiled = compile(slopes);
    std::mt19937 random(1);
    for (int call = 0; call < 16; ++call) {
      const Tensor x = randn({1 + random() % 4, 2, 2 + random() % 9, 2 + random() % 9}).to(device);
      const Gradients found = compiled(x), expected = slopes(x);
      for (const Param& param : trainables(model))
        ASSERT_TRUE(is_close(found[param], expected[param], 1e-3)) << to_string(x.shape());
    }
  }
}

TEST(Following, WhatKeepsChangingDoesNotCompileAgain) {
  on_every_target(
      [](const Target& on) {
        const Tensor table = arange(64).to(DType::f32).to(on.device), x = on.tensor({1, 2}, {2});
        Tensor captured;
        double number = 0;
        int64_t start = 0;
        const auto f = on.prepare([&](T y, double given) {
          return y * number + captured + slice(table, 0, {start, start + 2}) - given;
        });
        const auto call = [&](int step) {
          number = step, start = 16 * (step % 4);
          captured = on.tensor<float>({0.5f * step, 0}, {2});
          EXPECT_TRUE(holds(f(x, 3.0 * step), {start - 1.5 * step, start + 1.0 - step}));
        };
        for (int step = 1; step < 4; ++step) call(step);
        EXPECT_THAT(plans_made([&] {
                      for (int step = 4; step < 12; ++step) call(step);
                    }),
                    IsEmpty());
      },
      OpenCl::run);
}

TEST(Following, OneStructureServesAllSizes) {
  const Chain model{Dense(8, 8, {.activation = gelu}), LayerNorm(8), softmax};
  const auto f = compile([&](T x) { return mean(model(x), {.axis = 1}) * x.size(1); });
  EXPECT_THAT(plans_made([&] { f(randn({2, 3, 8})); }), ElementsAre(HasSubstr("first call")));
  f(randn({2, 4, 8}));
  const auto lines = plans_made([&] {
    for (int64_t length = 5; length < 10; ++length) f(randn({length - 2, length, 8}));
  });
  EXPECT_THAT(lines, SizeIs(5));
  EXPECT_THAT(lines, Each(HasSubstr("as they were fused")));
}

TEST(Following, TakesAndGivesNumbersBatchesAndStates) {
  const LSTMCell cell(2, 3);
  const auto f = [&](const Batch& batch, const LSTMState& state, int repeats) {
    LSTMState next = state;
    for (int i = 0; i < repeats; ++i) next = cell(batch.x, next).state;
    return std::tuple(Batch{next.h, batch.y + 1}, next, std::to_string(repeats));
  };
  const auto compiled = compile(f);
  const auto pure = compile_pure(f);
  LSTMState state = {zeros({4, 3}), zeros({4, 3})};
  for (const int repeats : {1, 1, 2, 1, 2}) {
    const Batch batch = {randn({4, 2}), randn({4})};
    const auto [expected, expected_state, expected_text] = f(batch, state, repeats);
    for (const auto& [found, next, text] :
         {compiled(batch, state, repeats), pure(batch, state, repeats)}) {
      EXPECT_TRUE(is_close(found.x, expected.x, 1e-6));
      EXPECT_TRUE(is_close(found.y, expected.y, 1e-6));
      EXPECT_TRUE(is_close(next.c, expected_state.c, 1e-6));
      EXPECT_EQ(text, expected_text);
    }
    state = expected_state;
  }
}

TEST(Following, APureFunctionIsNotCalledAgainButStaysLive) {
  on_every_target([](const Target& on) {
    if (!on.compiled) return;
    const Param weight(on.tensor({2}, {1}));
    const Dropout dropout(1);
    int calls = 0;
    const auto f = compile_pure([&](T x) {
      ++calls;
      return std::pair(dropout(x * weight), rand_like(x));
    });
    const Tensor x = on.tensor({3}, {1});
    const Tensor drawn = f(x).second;
    weight.set(on.tensor({4}, {1}));
    EXPECT_TRUE(holds(f(x).first, {12}));
    EXPECT_NE(values_of(f(x).second), values_of(drawn));
    EXPECT_EQ(calls, 1);
    train_mode(dropout);
    EXPECT_TRUE(holds(f(x).first, {0}));
  });
}

TEST(Following, APureFunctionTellsItsArgumentsApart) {
  const Tensor zero = zeros({1}), one = ones({1});
  const auto first_h = compile_pure([](const std::vector<LSTMState>& all) { return all[0].h * 2; });
  first_h(std::vector<LSTMState>{{zero, zero}});
  EXPECT_TRUE(holds(first_h(std::vector<LSTMState>{{one, zero}}), {2}));

  const auto passes_on = compile_pure([&](T a, T b) { return std::tuple(a + b, b, zero); });
  passes_on(zero, zero);
  const auto [total, second, captured] = passes_on(one * 2, one);
  EXPECT_TRUE(holds(concatenate({total, second, captured}), {3, 1, 0}));

  const auto times = compile_pure([](T x, auto number) { return x * number; });
  EXPECT_TRUE(holds(times(one, -1), {-1}));
  EXPECT_TRUE(holds(times(one, 0xffffffffU), {0x1p32}));
}

TEST(Following, WhatTheFunctionKeepsHasItsValue) {
  Tensors kept;
  const auto f = compile([&](T x) { kept.push_back(x + arange(2).to(DType::f32)); });
  f(ones({2}));
  f(zeros({2}));
  EXPECT_TRUE(holds(concatenate(kept), {1, 2, 0, 1}));
}

TEST(Following, ConstantsCanBeReadInside) {
  double base = 2;
  const auto f = compile([&](T x) { return x * sum(full({3}, base)).item<double>(); });
  EXPECT_TRUE(holds(f(ones({1})), {6}));
  base = 3;
  EXPECT_TRUE(holds(f(ones({1})), {9}));
}

}  // namespace
}  // namespace ferry::testing
