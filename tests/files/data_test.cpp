#include <algorithm>

#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

using namespace std::string_literals;
using Order = std::vector<int64_t>;

/// Each input is its target, twice.
Dataset numbers(int64_t count) {
  const Tensor x = broadcast_to(unsqueeze(arange(count), 1), {count, 2});
  return Dataset(x.to(DType::f64), arange(count));
}

Order one_epoch(const DataLoader& loader) {
  Order order;
  for (const auto [x, y] : loader) {
    EXPECT_TRUE(holds(mean(cpu(x), {.axis = 1}), values_of(y)));
    for (const int64_t index : y.to_vector<int64_t>()) order.push_back(index);
  }
  return order;
}

TEST(DataLoader, KeepsOrDropsThePartialBatch) {
  EXPECT_EQ(one_epoch(DataLoader(numbers(5), {.batch_size = 2})), Order({0, 1, 2, 3, 4}));
  EXPECT_EQ(DataLoader(numbers(5), {.batch_size = 2}).size(), 3);
  EXPECT_EQ(one_epoch(DataLoader(numbers(5), {.batch_size = 3, .partial = false})),
            Order({0, 1, 2}));
  EXPECT_EQ(one_epoch(DataLoader(numbers(2), {.batch_size = INT64_MAX})), Order({0, 1}));
  EXPECT_EQ(one_epoch(DataLoader(numbers(0), {.shuffle = true})), Order());
  EXPECT_TRUE(fails_with([] { DataLoader(numbers(5), {.batch_size = 0}); }, {"batch_size"}));
}

TEST(DataLoader, ShufflesAnewEachEpochFromTheSeed) {
  const DataLoader loader(numbers(50), {.batch_size = 8, .shuffle = true});
  seed(7);
  const Order first = one_epoch(loader), second = one_epoch(loader);
  EXPECT_NE(first, second);
  EXPECT_TRUE(
      std::is_permutation(first.begin(), first.end(), arange(50).to_vector<int64_t>().begin()));
  seed(7);
  EXPECT_EQ(one_epoch(loader), first);
  seed(8);
  EXPECT_NE(one_epoch(loader), first);
}

TEST(DataLoader, MovesBatchesAsItWouldTensors) {
  const Batch moved = *gpu(DataLoader(numbers(3))).begin();
  EXPECT_EQ(moved.x.device(), default_device());
  EXPECT_EQ(moved.y.device(), default_device());
  EXPECT_EQ(moved.x.dtype(), DType::f32);
  EXPECT_EQ(moved.y.dtype(), DType::i64);
  EXPECT_EQ((*cpu(gpu(DataLoader(numbers(3)))).begin()).x.device(), Device());
  if (!functional("cuda")) {
    EXPECT_THROW((void)cuda(DataLoader(numbers(3))), DeviceError);
  }
}

TEST(Dataset, RefusesWhatDoesNotFit) {
  EXPECT_TRUE(fails_with([] { Dataset(zeros({3, 2}), zeros({4})); }, {"[3, 2]", "[4]"}));
  EXPECT_TRUE(fails_with([] { get_obs(numbers(3), {3}); }, {"3 samples", "index 3"}));
  EXPECT_TRUE(fails_with(
      [] {
        Dataset::of_images(zeros({2, 1, 1}), arange(2), {"cat"});
      },
      {"label 1"}));
}

/// Two training images and one for testing, of 1 x 2 pixels.
class IdxFolder : public ::testing::Test {
 protected:
  IdxFolder() {
    scratch.write_gzipped("train-images-idx3-ubyte.gz", idx_file({2, 1, 2}, "\0\x33\xff\x66"s));
    scratch.write("train-labels.idx1-ubyte", idx_file({2}, "\x0c\x03"));
    scratch.write("T10K_Images.idx3-ubyte", idx_file({1, 1, 2}, "ab"));
    scratch.write("digits-test-labels-idx1-ubyte", idx_file({1}, "\x0c"));
  }

  ::testing::AssertionResult is_refused(const std::vector<std::string>& message) const {
    return fails_with<FileError>([&] { idx_images(scratch.folder()); }, message);
  }

  Scratch scratch;
};

TEST_F(IdxFolder, GivesScaledPixelsAndClassIndices) {
  scratch.write("._train-images-idx3-ubyte.gz", "a resource fork");
  scratch.write("train-images-idx3-ubyte/copy", "a folder");
  scratch.write("train-labels-idx1-ubyte.gz", "the plain twin is read");
  const auto [train, test] = idx_images(scratch.folder());
  EXPECT_EQ(train.classes(), std::vector<std::string>({"3", "12"}));
  EXPECT_EQ(train.sample_shape(), Shape({1, 1, 2}));
  const Batch batch = get_obs(train, {1, 0});
  EXPECT_EQ(batch.x.shape(), Shape({2, 1, 1, 2}));
  EXPECT_EQ(batch.x.dtype(), DType::f32);
  EXPECT_TRUE(holds(batch.x, {1, 0.4, 0, 0.2}));
  EXPECT_EQ(batch.y.dtype(), DType::i64);
  EXPECT_TRUE(holds(batch.y, {0, 1}));
  EXPECT_TRUE(holds(get_obs(test, {0}).y, {1}));
}

TEST_F(IdxFolder, TakesTheTestSetFromElsewhere) {
  scratch.write("other/images-idx3-ubyte", idx_file({3, 1, 2}, "abcdef"));
  scratch.write("other/labels-idx1-ubyte", idx_file({3}, "\3\3\3"));
  EXPECT_EQ(num_obs(idx_images(scratch.folder(), scratch.path("other")).test), 3);
}

TEST_F(IdxFolder, NamesWhatIsMissing) {
  std::filesystem::remove(scratch.path("digits-test-labels-idx1-ubyte"));
  EXPECT_TRUE(is_refused({scratch.folder(), "t10k-labels-idx1-ubyte"}));
  EXPECT_TRUE(fails_with<FileError>([&] { fashion_mnist(scratch.path("absent")); },
                                    {"absent", "No such file"}));
}

TEST_F(IdxFolder, DoesNotGuessBetweenDatasets) {
  scratch.write("letters-train-images-idx3-ubyte", "");
  EXPECT_TRUE(is_refused({"letters-train-images", "train-images-idx3-ubyte.gz"}));
}

TEST_F(IdxFolder, NamesFilesThatDisagree) {
  EXPECT_TRUE(fails_with<FileError>([&] { fashion_mnist(scratch.folder()); }, {"28, 28"}));
  scratch.write("T10K_Images.idx3-ubyte", idx_file({1, 2, 1}, "ab"));
  EXPECT_TRUE(is_refused({"T10K_Images", "[1, 2, 1]", "train-images", "[1, 1, 2]"}));
  scratch.write("T10K_Images.idx3-ubyte", idx_file({0, 1, 2}, ""));
  EXPECT_TRUE(is_refused({"T10K_Images", "no samples"}));
  scratch.write("T10K_Images.idx3-ubyte", idx_file({1}, "a"));
  EXPECT_TRUE(is_refused({"T10K_Images", "does not hold images"}));
  scratch.write("train-labels.idx1-ubyte", idx_file({3}, "abc"));
  EXPECT_TRUE(is_refused({"train-images-idx3-ubyte.gz holds 2 images", "ubyte holds 3 labels"}));
  scratch.write("train-labels.idx1-ubyte", idx_file({2, 1, 2}, "abcd"));
  EXPECT_TRUE(is_refused({"train-labels", "does not hold labels"}));
}

}  // namespace
}  // namespace ferry::testing
