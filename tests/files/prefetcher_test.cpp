#include "data/prefetcher.hpp"

#include "support/model_checks.hpp"

namespace ferry::testing {
namespace {

TEST(Prefetcher, LosesNoBatchWhenTheNextCannotBeQueued) {
  const Dataset data(arange(8));
  const DataLoaderOptions options;
  const std::vector<int64_t> order = {0, 1, 2, 3, 4, 5, 6, 7};
  bool is_full = false;
  const auto begin = [&](int64_t batch) {
    if (is_full) throw OutOfMemoryError("full");
    return std::make_unique<BatchJob>(data, options, std::span(order).subspan(batch, 1), 0);
  };
  Prefetcher prefetcher({0, 8, begin, [](const Batch& batch) { return batch; }}, 1);
  for (int batch = 0; batch < 8; ++batch) {
    if (batch == 2) {
      is_full = true;
      EXPECT_THROW(prefetcher.take(), OutOfMemoryError);
      is_full = false;
    }
    ASSERT_EQ(prefetcher.position(), batch);
    EXPECT_EQ(prefetcher.take().x.item<int>(), batch);
  }
}

}  // namespace
}  // namespace ferry::testing
