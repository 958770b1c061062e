#include <algorithm>

#include "training/checks.hpp"

namespace ferry::testing {
namespace {

using Order = std::vector<int64_t>;

/// A user's dataset: sample `i` is `i` repeated, and its target is `i`.
struct Runs {
  int64_t count;
  bool is_ragged = false;

  int64_t num_obs() const { return count; }
  Batch get_obs(int64_t i) const {
    if (i == 100) throw FileError("sample 100 is unreadable");
    return {full({is_ragged ? i : 2}, i), full({}, i, DType::i64)};
  }
  std::vector<std::string> classes() const { return {"only"}; }
};

Order targets(const DataLoader& loader) {
  Order order;
  for (const Batch& some : loader) {
    for (const int64_t target : some.y.to_vector<int64_t>()) order.push_back(target);
  }
  return order;
}

Order targets(const Dataset& data) { return targets(DataLoader(data, {.batch_size = 4})); }

/// The same samples, made one by one and held in tensors.
std::vector<Dataset> both_kinds(int64_t count) {
  const Tensor x = broadcast_to(unsqueeze(arange(count), 1), {count, 2}).to(DType::f32);
  return {Runs{count}, Dataset(x, arange(count))};
}

TEST(Observations, ComeAloneOrInBatches) {
  for (const Dataset& data : both_kinds(5)) {
    EXPECT_EQ(num_obs(data), 5);
    EXPECT_EQ(data.sample_shape(), Shape{2});
    EXPECT_TRUE(is_close(get_obs(data, 3).x, full({2}, 3), 0));
    EXPECT_TRUE(is_close(get_obs(data, {3}).x, full({1, 2}, 3), 0));
    EXPECT_EQ(targets(obs_view(data, {4, 4, 0})), Order({4, 4, 0}));
    EXPECT_TRUE(fails_with([&] { get_obs(data, -1); }, {"5 samples", "index -1"}));
    EXPECT_TRUE(fails_with([&] { obs_view(data, {5}); }, {"obs_view", "index 5"}));
  }
  EXPECT_FALSE((*gpu(DataLoader(Dataset(ones({2, 3})))).begin()).y.has_value());
}

TEST(Observations, AreSplitAndFolded) {
  for (const Dataset& data : both_kinds(7)) {
    EXPECT_EQ(targets(split_obs(data, 0.7).test), Order({5, 6}));
    EXPECT_EQ(num_obs(split_obs(data, 1).test), 0);
    EXPECT_EQ(targets(split_obs(data, {0.3, 0.4}).at(1)), Order({2, 3, 4}));
    const Tensor labels({0, 0, 0, 0, 1, 1, 2}, {7});
    EXPECT_EQ(targets(split_obs(data, 0.5, {.stratified = labels}).test), Order({2, 3, 5}));
    const std::vector<TrainAndTest> folds = kfolds(data, 3);
    EXPECT_EQ(targets(folds.at(0).test), Order({0, 1, 2}));
    EXPECT_EQ(targets(folds.at(1).train), Order({0, 1, 2, 5, 6}));
    EXPECT_EQ(targets(folds.at(2).test), Order({5, 6}));
    EXPECT_TRUE(fails_with([&] { split_obs(data, {0.7, 0.7}); }, {"at most 1"}));
    EXPECT_TRUE(fails_with([&] { kfolds(data, 8); }, {"7 samples", "8"}));
  }
  EXPECT_EQ(kfolds(Runs{5})[0].test.classes().size(), 1);
}

TEST(Observations, AreShuffled) {
  const Order all = targets(Runs{30});
  for (const Dataset& data :
       {shuffle_obs(Runs{30}), split_obs(Runs{30}, 1, {.shuffle = true}).train}) {
    EXPECT_NE(targets(data), all);
    EXPECT_EQ(targets(data), targets(data));
    EXPECT_TRUE(std::ranges::is_permutation(targets(data), all));
  }
}

TEST(Observations, AreMappedWhenRead) {
  const auto add_rank = [](const Batch& some) { return Batch{some.x, some.y + some.x.rank()}; };
  for (const Dataset& data : both_kinds(3)) {
    EXPECT_EQ(targets(map_obs(add_rank, data)), Order({1, 2, 3}));
    EXPECT_EQ(targets(map_obs(add_rank, data, {.batched = true})), Order({2, 3, 4}));
  }
}

TEST(DataLoader, KeepsItsOrderInParallelAndWithItsOwnSeed) {
  const DataLoader serial(Runs{50}, {.batch_size = 8, .shuffle = true, .seed = 3});
  const DataLoader parallel(Runs{50},
                            {.batch_size = 8, .shuffle = true, .parallel = true, .seed = 3});
  const Order first = targets(serial), second = targets(serial);
  EXPECT_NE(first, second);
  seed(99);
  EXPECT_EQ(targets(cpu(parallel)), first);
  EXPECT_EQ(targets(cpu(parallel)), second);
  EXPECT_TRUE(fails_with<FileError>(
      [] { targets(DataLoader(Runs{104}, {.batch_size = 104, .parallel = true})); }, {"100"}));
}

TEST(DataLoader, CollatesRaggedSamples) {
  const Runs ragged = {.count = 3, .is_ragged = true};
  EXPECT_TRUE(fails_with<ShapeError>([&] { targets(ragged); }, {"[0]", "[1]", "collate"}));
  const auto end_to_end = [](const std::vector<Batch>& samples) {
    Tensors inputs(samples.size());
    std::ranges::transform(samples, inputs.begin(), &Batch::x);
    return Batch{concatenate(inputs)};
  };
  const DataLoader loader(ragged, {.batch_size = 3, .collate = end_to_end});
  EXPECT_TRUE(holds((*loader.begin()).x, {1, 2, 2}));
}

TEST(Batches, AreJoinedCutAndNormalised) {
  on_every_target([](const Target& on) {
    const Tensor x = on.tensor({30000, 1, 30001, 1, 30002, 1, 30003, 1}, {4, 2});
    const auto [same, last, normal, slope] = on.prepare([](const Tensor& v) {
      const auto first = [](const Tensor& u) { return sum(chunk(normalise(u), 4)[0]); };
      return std::tuple(batch(unbatch(v)), chunk(v, 3).back(), normalise(v), gradient(first, v));
    })(x);
    EXPECT_TRUE(is_close(same, x, 0));
    EXPECT_TRUE(holds(last, {30002, 1, 30003, 1}));
    EXPECT_TRUE(holds(normal, {-1.34164, 0, -0.44721, 0, 0.44721, 0, 1.34164, 0}, 1e-5));
    EXPECT_TRUE(holds(select(slope, 1, 0), {0.268328, -0.357771, -0.089443, 0.178885}, 1e-5));
  });
  EXPECT_TRUE(chunk(zeros({0}), 2).empty());
}

}  // namespace
}  // namespace ferry::testing
