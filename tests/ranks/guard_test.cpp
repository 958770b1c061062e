#include "ranks.hpp"

namespace ferry::testing {
namespace {

TEST(Training, AllStopAtAGradientThatIsNotFiniteOnOne) {
  const Device device = default_device();
  const auto distance = [](const Param& w, const Tensor& x, const Tensor&) {
    return sqrt(sum(square(w - x)));
  };
  const std::vector<Batch> data = {{full({1}, job().rank() == 0 ? 1 : 3).to(device)}};
  for (const bool compiles : {false, true}) {
    const Param weight(ones({1}).to(device));
    const Optimiser optimiser = job().distribute(setup(Adam{}, weight), weight);
    EXPECT_THROW(train(distance, weight, data, optimiser, {.compile = compiles}), Error);
    EXPECT_EQ(weight.value().item<float>(), 1);
    EXPECT_EQ(optimiser.skipped_updates(), 1);
  }
}

}  // namespace
}  // namespace ferry::testing
