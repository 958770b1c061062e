#include <thread>

#include "support/comparing.hpp"

namespace ferry::testing {
namespace {

TEST(Threads, EightSharingAModelGetTheSerialResults) {
  for (const Device& device : devices()) {
    if (compiles_slowly(device)) continue;
    const Chain model = to(models::convnet({.input = {1, 8, 8}}), device);
    test_mode(model);
    const auto compiled = compile([&](const Tensor& x) { return model(x); });
    const Tensor x = randn({16, 1, 8, 8}).to(device);
    const auto slope = [&] { return gradient([&](const Tensor& y) { return sum(model(y)); }, x); };
    const Tensor expected = model(x);
    const Tensor expected_slope = slope();

    std::vector<std::jthread> threads;
    threads.reserve(8);
    for (int thread = 0; thread < 8; ++thread) {
      threads.emplace_back([&] {
        for (int call = 0; call < 3; ++call) {
          EXPECT_TRUE(is_close(model(x), expected, 1e-5));
          EXPECT_TRUE(is_close(compiled(x), expected, 1e-5));
          EXPECT_TRUE(is_close(slope(), expected_slope, 1e-5));
          EXPECT_EQ(rand_like(x).shape(), x.shape());
        }
      });
    }
  }
}

}  // namespace
}  // namespace ferry::testing
