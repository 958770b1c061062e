#include <atomic>
#include <set>
#include <thread>

#include "support/model_checks.hpp"

namespace ferry::testing {
namespace {

using Values = std::vector<double>;

/// Each input is a random number, and its target is its index.
struct Noise {
  int64_t count = 10;
  std::shared_ptr<std::atomic<int>> reads = std::make_shared<std::atomic<int>>(0);

  int64_t num_obs() const { return count; }
  Batch get_obs(int64_t i) const {
    ++*reads;
    if (i >= 1000) throw FileError("sample " + std::to_string(i) + " is unreadable");
    return {rand({1}), full({}, i, DType::i64)};
  }
  std::string obs_name(int64_t i) const { return "noise " + std::to_string(i); }
};

/// Each sample's input and target, for the next batches, over as many epochs as that takes.
Values take(const DataLoader& loader, int batches) {
  Values values;
  while (true) {
    for (const Batch& some : loader) {
      const Values x = values_of(some.x), y = values_of(some.y);
      for (size_t i = 0; i < y.size(); ++i) values.insert(values.end(), {x[i], y[i]});
      if (--batches == 0) return values;
    }
  }
}

Values operator+(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

TEST(LoaderThreads, DoNotChangeWhatIsDrawn) {
  const Values serial = take(DataLoader(Noise(), {.batch_size = 4, .shuffle = true, .seed = 1}), 6);
  EXPECT_EQ(std::set(serial.begin(), serial.end()).size(), 20 + 10);
  for (const int threads : {1, 2, 7}) {
    seed(threads);
    const double next = rand({}).item<double>();
    seed(threads);
    const DataLoader loader(
        Noise(),
        {.batch_size = 4, .shuffle = true, .parallel = true, .seed = 1, .threads = threads});
    EXPECT_EQ(take(loader, 6), serial);
    EXPECT_EQ(rand({}).item<double>(), next);
  }
}

TEST(LoaderThreads, ResumeAtAnyBatch) {
  const auto loader = [](int threads) {
    return DataLoader(
        Noise(),
        {.batch_size = 4, .shuffle = true, .parallel = true, .seed = 1, .threads = threads});
  };
  for (int stop = 1; stop < 8; ++stop) {
    const DataLoader before = loader(2), after = loader(3);
    const Values first = take(before, stop);
    EXPECT_EQ(before.position().epoch, stop / 3);
    EXPECT_EQ(before.position().batch, stop % 3);
    after.set_position(before.position());
    EXPECT_EQ(first + take(cpu(after), 8 - stop), take(loader(1), 8));
  }
  EXPECT_TRUE(fails_with([&] { loader(1).set_position({.batch = 3}); }, {"batch 3", "3 batches"}));
}

TEST(DataLoader, ResumesAnEpochWithoutASeedOfItsOwn) {
  const DataLoaderOptions options = {.batch_size = 4, .shuffle = true};
  seed(5);
  const Values whole = take(DataLoader(Noise(), options), 3);
  seed(5);
  const DataLoader before(Noise(), options), after(Noise(), options);
  const Values first = take(before, 1);
  after.set_position(before.position());
  EXPECT_EQ(first + take(after, 2), whole);
}

TEST(DataLoader, ReadsOnlyItsShard) {
  const Noise noise;
  const Dataset rows(ones({10, 1}), arange(10));
  for (const Dataset& data : {Dataset(noise), rows}) {
    DataLoaderOptions options = {.batch_size = 8, .shuffle = true, .seed = 1};
    const Values whole = take(DataLoader(data, options), 2);
    Values first, last;
    for (int64_t rank = 0; rank < 3; ++rank) {
      options.shard = {rank, 3};
      auto batch = DataLoader(data, options).begin();
      EXPECT_EQ((*batch).x.shape(), Shape({rank < 2 ? 3 : 2, 1}));
      EXPECT_EQ((*++batch).x.shape(), Shape({rank < 2 ? 1 : 0, 1}));
      const DataLoader shard(data, options);
      first = first + take(shard, 1);
      shard.set_position({.batch = 1});
      last = last + take(shard, 1);
    }
    EXPECT_EQ(first + last, whole);
  }
  *noise.reads = 0;
  take(DataLoader(noise, {.batch_size = 5, .shard = {4, 5}}), 2);
  EXPECT_EQ(*noise.reads, 2);
  EXPECT_TRUE(fails_with([&] { DataLoader(noise, {.shard = {2, 2}}); }, {"shard 2 among 2"}));
}

TEST(LoaderThreads, WorkAFewBatchesAheadAndStopWithTheLoop) {
  const Noise noise = {.count = 1000};
  {
    const auto first =
        DataLoader(noise, {.batch_size = 10, .parallel = true, .threads = 2}).begin();
    EXPECT_EQ((*first).x.size(0), 10);
    while (*noise.reads < 40) std::this_thread::yield();
  }
  EXPECT_EQ(*noise.reads, 40);
}

TEST(LoaderThreads, GiveTheGoodBatchesAndThenTheFirstFailure) {
  const DataLoader loader(obs_view(Noise{.count = 2000}, {0, 1, 2, 3, 1001, 1000}),
                          {.batch_size = 3, .parallel = true, .threads = 4});
  auto batch = loader.begin();
  EXPECT_TRUE(holds((*batch).y, {0, 1, 2}));
  EXPECT_TRUE(fails_with<FileError>([&] { *++batch; }, {"sample 1001"}));
  EXPECT_EQ(loader.position().batch, 1);
}

TEST(LoaderThreads, MoveBatchesToEveryDevice) {
  const Tensor x = rand({5, 5 << 20});
  for (const Device& device : devices()) {
    const DataLoader loader(Dataset(x), {.parallel = true, .threads = 2});
    int64_t row = 0;
    for (const Batch& some : to(loader, device)) {
      EXPECT_EQ(some.x.device(), device);
      EXPECT_TRUE(holds(sum(cpu(some.x) != select(x, 0, row++)), {0}));
    }
  }
}

TEST(Observations, KeepTheirNames) {
  const Dataset mapped = map_obs([](const Batch& same) { return same; }, Noise());
  EXPECT_EQ(obs_name(obs_view(mapped, {7}), 0), "noise 7");
  EXPECT_EQ(obs_name(obs_view(Dataset(ones({3})), {2}), 0), "sample 2");
}

TEST(Augment, CropsAndFlipsAnImageAndItsMaskTogether) {
  const Tensor places = reshape(arange(24 * 32), {1, 24, 32});
  const auto row_and_column = [](const Tensor& place) {
    const Tensor row = floor(place.to(DType::f32) / 32);
    return stack({row, place.to(DType::f32) - 32 * row}, -3);
  };
  const Tensor image = row_and_column(places);
  const Dataset data(image, places);
  const DataLoader loader(augment(data, {.min_area = 0.2, .shift = 0.1, .flip = true},
                                  {.size = {32, 32}, .mask = true}),
                          {.seed = 0});
  std::set<Values> corners;
  int mirrored = 0;
  for (int epoch = 0; epoch < 20; ++epoch) {
    const Batch sample = unbatch(*loader.begin())[0];
    ASSERT_EQ(sample.y.shape(), Shape({32, 32}));
    EXPECT_EQ(sample.y.dtype(), DType::i64);
    EXPECT_TRUE(holds(sample.x, values_of(row_and_column(sample.y)), 0.55));
    const Values mask = values_of(sample.y);
    corners.insert({mask.front(), mask.back()});
    mirrored += mask[0] > mask[31] ? 1 : 0;
  }
  EXPECT_EQ(corners.size(), 20);
  EXPECT_TRUE(mirrored > 3 && mirrored < 17);
  EXPECT_TRUE(holds(get_obs(augment(data, {}), 0).x, values_of(image), 0));
  EXPECT_TRUE(fails_with<ShapeError>(
      [&] {
        get_obs(augment(Dataset(image, ones({1, 2, 2})), {}, {.mask = true}), 0);
      },
      {"[24, 32]", "[2, 2]"}));
  EXPECT_TRUE(fails_with([&] { augment(data, {.min_area = 0}); }, {"min_area"}));
}

}  // namespace
}  // namespace ferry::testing
