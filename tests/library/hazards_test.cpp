#include "compile/hazards.hpp"

#include "support/comparing.hpp"

namespace ferry::testing {
namespace {

using Touches = std::vector<core::Touch>;

TEST(Hazards, AStepIsFreeOnlyOfAllSinceTheLastThatWaited) {
  const struct {
    Touches touches;
    bool is_free;
  } steps[] = {{{{0, 8, false}, {8, 16, true}}, false},
               {{{0, 8, false}, {16, 24, true}}, true},
               {{{15, 16, false}, {24, 32, true}}, false},  // It reads what the first wrote.
               {{{16, 24, false}, {0, 8, true}}, true},
               {{{20, 21, true}}, false},  // It writes what the last reads.
               {{{20, 21, true}}, false}};
  core::Hazards hazards;
  for (const auto& step : steps)
    EXPECT_EQ(hazards.admit(step.touches), step.is_free) << &step - steps;
}

TEST(Hazards, BranchesThatRunSideBySideGiveTheSameBitsEveryTime) {
  on_every_target([](const Target& target) {
    seed(1);
    const Tensor weight = (randn({6, 256, 256}) / 16).to(target.device);
    const auto branches = target.prepare([&](Tensor x) {
      for (int layer = 0; layer < 8; ++layer) {
        Tensors parts;
        for (const Tensor& matrix : unstack(weight)) parts.push_back(tanh(matmul(x, matrix)));
        x = parts[0] * parts[1] + cumsum(parts[2]) / 16 + parts[3] * max(parts[4]) + parts[5];
      }
      return x;
    });
    const Tensors inputs = {randn({2, 256}).to(target.device), randn({2, 256}).to(target.device)};
    for (int call = 0; call < 20; ++call) branches(inputs[0]);
    const std::vector<double> first[] = {values_of(branches(inputs[0])),
                                         values_of(branches(inputs[1]))};
    const int calls = target.compiled && target.device != Device() ? 2000 : 4;
    for (int call = 0; call < calls; ++call)
      ASSERT_EQ(values_of(branches(inputs[call % 2])), first[call % 2]) << call;
  });
}

}  // namespace
}  // namespace ferry::testing
