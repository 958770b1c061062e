// What an optimiser's step becomes on a GPU.

#include "support/fusing.hpp"
#include "training/checks.hpp"

namespace ferry::testing {
namespace {

/// The plan's groups from the last product of the backward pass on.
std::vector<core::Group> end_of_step(const Rule& rule, int layers) {
  std::vector<Dense> model;
  model.reserve(static_cast<std::size_t>(layers));
  for (int i = 0; i < layers; ++i) model.push_back(Dense(100 + i, 101 + i, {.bias = false}));
  const Optimiser optimiser = setup(rule, model);
  const auto step = [&](Trace& trace) {
    Tensor x = trace.add_input(core::cpu::backend(), Internals::data(zeros({4, 100})).operand);
    const auto loss = [&] {
      for (const Dense& layer : model) x = layer(x);
      return sum(square(x));
    };
    update(optimiser, model, with_gradient(loss, model).gradients);
    return Tensor();
  };
  std::vector<core::Group> groups = groups_of(step, &hopper);
  const auto multiplies = [](const core::Group& group) { return group.problem().multiplies(); };
  groups.erase(groups.begin(), std::find_if(groups.rbegin(), groups.rend(), multiplies).base());
  return groups;
}

TEST(Batching, ChecksAndUpdatesAllParametersInAFewKernelsWithoutTemporaries) {
  for (const Rule& rule : {Rule(Momentum{}), Rule(Adam{}), Rule(AdamW{.lambda = 0.1})}) {
    const std::vector<core::Group> groups = end_of_step(rule, 12);
    // The rule's factors, the check and the update.
    EXPECT_LE(groups.size(), 3);
    for (const core::Group& group : groups) {
      std::set<int> cells = group.overwritten;
      for (const core::Group& other : group.fused_groups) cells.merge(std::set(other.overwritten));
      for (const core::Access& write : group.all_writes()) {
        EXPECT_TRUE(cells.contains(write.buffer) || write.operand.shape().elements() <= 12);
      }
    }
  }
}

}  // namespace
}  // namespace ferry::testing
