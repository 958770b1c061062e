// The ways to see what a function did.

#include <gmock/gmock.h>

#include "support/comparing.hpp"
#include "support/plans_made.hpp"

namespace ferry::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using T = const Tensor&;

struct Block {
  Dense up, down;
  FERRY_LAYER(up, down)
  Tensor operator()(T x) const { return down(sqrt(up(x))); }
};

Chain nested(int64_t inner) {
  return Chain{{"stem", Dense(4, 4, {.init = ones})},
               {"block", Block{Dense(4, 8, {.init = ones}), Dense(inner, 2)}}};
}

TEST(Observing, AProfileGivesEachKernelsTimeFloorAndLayer) {
  for (const Device& device : devices()) {
    if (compiles_slowly(device)) continue;
    const Chain model = to(nested(8), device);
    const State calls(zeros({}).to(device));
    const auto f = compile([&](T x) {
      calls.set(calls + 1);
      return model(x);
    });
    const Tensor x = ones({64, 4}).to(device);
    Tensor y;
    const KernelProfile profile = profile_kernels([&] { y = f(x); });
    EXPECT_TRUE(is_close(y, model(x), 1e-3));
    EXPECT_TRUE(holds(calls, {1}));
    EXPECT_THAT(profile.kernels, Contains(AllOf(Field(&KernelTime::layer, "block.down"),
                                                Field(&KernelTime::operations, 2 * 64 * 8 * 2))));
    for (const KernelTime& kernel : profile.kernels) {
      EXPECT_GT(kernel.seconds, 0);
      EXPECT_GT(kernel.floor_seconds, 0);
    }
    EXPECT_THAT(to_string(profile), HasSubstr("block.up"));
  }
}

TEST(Observing, TheGraphIsPrintedWithItsLayers) {
  const Block block{Dense(4, 8), Dense(8, 2)};
  EXPECT_THAT(compile(block).graph(ones({3, 4})),
              AllOf(HasSubstr("%0: f32 [3, 4] = argument"), HasSubstr("= sqrt(a) of %"),
                    ::testing::ContainsRegex(R"(f32 \[3, 2\] = matmul of [%0-9, ]+# down)")));
}

TEST(Observing, TheLogSaysWhyEachPlanWasMade) {
  double gain = 2;
  Activation activation = exp;
  const auto f = compile([&](T x) { return activation(x * gain); });
  const auto reason = [&](int64_t size) { return plans_made([&] { f(ones({size})); }); };
  EXPECT_THAT(reason(2), ElementsAre(AllOf(HasSubstr("(f32 [2])"), HasSubstr("first call"))));
  EXPECT_THAT(reason(3), ElementsAre(HasSubstr("sizes are new")));
  gain = 3;
  EXPECT_THAT(reason(3), ElementsAre(HasSubstr("a number in a * 2 has changed")));
  activation = sin;
  EXPECT_THAT(reason(3), ElementsAre(HasSubstr("which is sin(a)")));
}

TEST(Observing, TheFirstNanIsNamed) {
  on_every_target([](const Target& on) {
    const Chain model = to(nested(8), on.device);
    const auto f = on.prepare(model);
    set_find_nan(true);
    EXPECT_NO_THROW(f(on.tensor({1, 1, 1, 1}, {1, 4})));
    EXPECT_TRUE(fails_with(
        [&] {
          f(on.tensor({-1, 0, 0, 0}, {1, 4}));
        },
        {"made by sqrt(a)", "f32 [1, 8]", "in block"}));
    EXPECT_TRUE(fails_with(
        [&] {
          f(on.tensor<float>({nan, 0, 0, 0}, {1, 4}));
        },
        {"passed to", "stem"}));
    set_find_nan(false);
  });
}

TEST(Observing, AShapeErrorNamesTheLayersPath) {
  on_every_target([](const Target& on) {
    const auto f = on.prepare(to(nested(7), on.device));
    EXPECT_TRUE(fails_with<ShapeError>(
        [&] {
          f(ones({1, 4}).to(on.device));
        },
        {"block.down", "Dense(7", "[1, 8]"}));
  });
}

}  // namespace
}  // namespace ferry::testing
