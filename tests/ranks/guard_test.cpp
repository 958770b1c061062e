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

TEST(Training, AllStopAtABadLabelOnOne) {
  const Device device = default_device();
  const auto loss = [](const Param& w, const Tensor& x, const Tensor& y) {
    return logit_cross_entropy(x * w, y);
  };
  const Param weight(ones({2}).to(device));
  const Optimiser optimiser = job().distribute(setup(Adam{}, weight), weight);
  const auto step = compile([&](const Tensor& x, const Tensor& y) {
    return train_step(loss, weight, {x, y}, optimiser);
  });
  const auto step_with = [&](int64_t label) {
    return step(ones({1, 2}).to(device), full({1}, label, DType::i64).to(device)).item<float>();
  };
  EXPECT_THROW(step_with(job().rank() == 0 ? 2 : 0), Error);
  EXPECT_EQ(weight.value().to_vector<float>(), std::vector({1.f, 1.f}));
  step_with(0);
  EXPECT_GT(weight.value().to_vector<float>()[0], 1);
  EXPECT_TRUE(is_as_on_rank_0(weight));
}

}  // namespace
}  // namespace ferry::testing
