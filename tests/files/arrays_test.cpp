#include <algorithm>

#include "files/raw_files.hpp"
#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

using namespace std::string_literals;
using Names = std::vector<std::string>;

class Arrays : public ::testing::Test {
 protected:
  OpenedData open(const NpzMembers& arrays, const DataOptions& options = {}) const {
    write_npz(scratch.path("data.npz"), arrays);
    return open_data(scratch.path("data.npz"), options);
  }

  /// As both the training and the test set.
  OpenedData open(const Tensor& x, const Tensor& y, DataOptions options = {}) const {
    options.test = scratch.path("data.npz");
    return open({{"x", x}, {"y", y}}, options);
  }

  Scratch scratch;
};

TEST_F(Arrays, AreFoundByKerasNames) {
  const Tensor x = reshape(arange(2 * 5 * 3), {2, 5, 1, 3}).to(DType::u8);
  const OpenedData data = open({{"x_train", x},
                                {"y_train", Tensor({12, 3}, {2, 1})},
                                {"X_val", slice(x, 0, {.stop = 1})},
                                {"y_val", Tensor({12}, {1})}});
  EXPECT_EQ(data.preprocessing.shape, Shape({3, 5, 1}));
  EXPECT_EQ(data.train.classes(), Names({"3", "12"}));
  const Batch first = get_obs(data.test, {0});
  EXPECT_TRUE(holds(first.x * 255, {0, 3, 6, 9, 12, 1, 4, 7, 10, 13, 2, 5, 8, 11, 14}, 1e-5));
  EXPECT_TRUE(holds(first.y, {1}));
  EXPECT_EQ(obs_name(data.train, 1), scratch.path("data.npz") + ":x_train[1]");
}

TEST_F(Arrays, AreScaledOnlyIfTheyHoldBytes) {
  const auto first = [&](const Tensor& x) { return get_obs(open(x, arange(2)).train, 0).x; };
  EXPECT_TRUE(holds(first(full({2, 1, 1}, 51, DType::i64)), {0.2}));
  EXPECT_TRUE(holds(first(full({2, 1}, 51, DType::u8)), {0.2}));
  EXPECT_TRUE(holds(first(full({2, 1}, 51, DType::i64)), {51}));
  EXPECT_TRUE(holds(first(full({2, 1, 1}, 51.5, DType::f16)), {51.5}));

  const Preprocessing bytes = open(ones({2, 1, 1}, DType::u8), arange(2)).preprocessing;
  for (const Tensor& x : {full({1, 1}, 51, DType::u8), full({1, 1, 1}, 51), full({1, 1, 1}, 0.2)}) {
    write_npy(scratch.path("new.npy"), x);
    EXPECT_TRUE(holds(get_obs(open_inputs({scratch.path("new.npy")}, bytes), {0}).x, {0.2}));
  }
}

TEST_F(Arrays, AreBroughtToTheTrainingScaleOrRefused) {
  const auto scaled = [&](const Tensor& trained, const Tensor& given) {
    const Preprocessing saved =
        parse_preprocessing(to_string(open(trained, arange(2)).preprocessing));
    write_npy(scratch.path("new.npy"), given);
    return get_obs(open_inputs({scratch.path("new.npy")}, saved), 0).x;
  };
  const Tensor bytes = full({2, 1, 1}, 51, DType::u8), whole = full({2, 1, 1}, 51);
  const Tensor large = full({2, 1, 1}, 76.5), small = full({2, 1, 1}, 0.2);
  const Tensor standardised({-0.8F, 2.1F}, {2, 1, 1});
  EXPECT_TRUE(holds(scaled(bytes, large), {0.3}));
  EXPECT_TRUE(holds(scaled(large, whole), {51}));
  EXPECT_TRUE(holds(scaled(small, whole), {0.2}));
  EXPECT_TRUE(holds(scaled(small, bytes), {0.2}));
  EXPECT_TRUE(holds(scaled(bytes, ones({2, 1, 1})), {1}));
  EXPECT_TRUE(holds(scaled(whole, ones({2, 1, 1})), {1.0 / 255}));
  for (const Tensor& given : {bytes, whole})
    EXPECT_TRUE(fails_with<FileError>([&] { scaled(standardised, given); }, {"-0.8 to 2.1"}));
  EXPECT_TRUE(fails_with<FileError>([&] { scaled(bytes, 100 * whole); }, {"held bytes"}));
}

TEST_F(Arrays, OfZerosAndOnesMeanTheSameInAnyDtype) {
  const Tensor mask({0, 1, 1, 0}, {2, 1, 2});
  for (const DType trained : {DType::boolean, DType::u8, DType::i64, DType::f32}) {
    const OpenedData data = open(mask.to(trained), arange(2));
    const Preprocessing saved = parse_preprocessing(to_string(data.preprocessing));
    const double white = trained == DType::u8 ? 1.0 / 255 : 1;
    for (const DType given : {DType::boolean, DType::u8, DType::i64, DType::f32}) {
      write_npy(scratch.path("new.npy"), mask.to(given));
      EXPECT_TRUE(holds(get_obs(open_inputs({scratch.path("new.npy")}, saved), 0).x, {0, white}))
          << to_string(trained) << ", " << to_string(given);
    }
  }
}

TEST_F(Arrays, AHotPixelIsNoOtherScale) {
  const auto first_pixel = [&](double trained, double usual, double hot) {
    const Preprocessing saved = open(full({2, 16, 16}, trained), arange(2)).preprocessing;
    const Tensor places = reshape(arange(256), {1, 16, 16});
    write_npy(scratch.path("new.npy"), where(places == 99, hot, full({1, 16, 16}, usual)));
    return values_of(get_obs(open_inputs({scratch.path("new.npy")}, saved), 0).x)[0];
  };
  EXPECT_NEAR(first_pixel(20, 51, 900), 0.2, 1e-6);
  EXPECT_NEAR(first_pixel(0.5, 0.2, 900), 0.2, 1e-6);
  EXPECT_NEAR(first_pixel(0.5, 76.5, 76.5), 0.3, 1e-6);
  EXPECT_TRUE(fails_with<FileError>([&] { first_pixel(0.5, 9000, 9000); }, {"ran from 0 to 1"}));
}

TEST_F(Arrays, OneHotRowsThatLackAClassAreRefused) {
  write_npz(scratch.path("few.npz"), {{"x", ones({2, 3})}, {"y", eye(2)}});
  write_npz(scratch.path("all.npz"), {{"x", ones({3, 3})}, {"y", eye(3)}});
  EXPECT_TRUE(fails_with<FileError>(
      [&] { open_data(scratch.path("all.npz"), {.test = scratch.path("few.npz")}); },
      {"few.npz", "2 columns"}));
}

TEST_F(Arrays, AreScaledWhateverTheirNeighboursHold) {
  const Preprocessing bytes = open(ones({2, 1, 2}, DType::u8), arange(2)).preprocessing;
  const Tensor x({51.F, 255.F, 0.5F, 255.F, 0.2F, 1.F}, {3, 1, 2});
  const Tensor expected({0.2F, 1.F, 0.5F / 255, 1.F, 0.2F, 1.F}, {3, 2});
  write_npy(scratch.path("new.npy"), x);
  EXPECT_TRUE(holds(get_obs(open_inputs({scratch.path("new.npy")}, bytes), {0, 1, 2}).x,
                    values_of(expected)));
  const Chain model = {flatten, Dense(2, 2)};
  EXPECT_TRUE(holds(Predictor(model, bytes).outputs(x), values_of(softmax(model(expected))), 1e-6));
}

TEST_F(Arrays, AreResizedOnlyIfThatWasAskedFor) {
  const Tensor x = full({2, 4, 4}, 51, DType::u8);
  const OpenedData resized = open(x, arange(2), {.size = {1, 1}, .mean = {0, 0.1, 0.2}});
  EXPECT_TRUE(holds(get_obs(resized.train, 0).x, {0.2, 0.1, 0}));
  write_npy(scratch.path("new.npy"), zeros({1, 4, 5}));
  const auto predict = [&](const OpenedData& data) {
    return open_inputs({scratch.path("new.npy")}, data.preprocessing).sample_shape();
  };
  EXPECT_EQ(predict(resized), Shape({3, 1, 1}));
  EXPECT_TRUE(fails_with<FileError>([&] { predict(open(x, arange(2))); },
                                    {"new.npy", "[1, 4, 4]", "[1, 4, 5]"}));
}

TEST_F(Arrays, HoldLabelsOfAnyKind) {
  const Tensor x = ones({2, 3}), one_hot({0.F, 1.F, 1.F, 0.F}, {2, 2});
  EXPECT_TRUE(holds(get_obs(open(x, one_hot).train, {0, 1}).y, {1, 0}));
  EXPECT_EQ(open(x, one_hot, {.task = TaskKind::regression}).preprocessing.outputs(), 2);
  EXPECT_EQ(open(x, Tensor({0.5, 2.0}, {2})).preprocessing.task(), TaskKind::regression);

  const std::string names =
      scratch.write("pets/y.npy", npy_file("<U2", "(2,)", "\xe9\0\0\0\0\0\0\0o\0\0\0x\0\0\0"s));
  write_npy(scratch.path("pets/x.npy"), x);
  write_npy(scratch.path("any.npy"), x);
  for (const OpenedData& data :
       {open_data(scratch.path("pets")), open_data(scratch.path("pets/x.npy")),
        open_data(scratch.path("any.npy"), {.label = names})}) {
    EXPECT_EQ(data.train.classes(), Names({"ox", "é"}));
  }
}

TEST_F(Arrays, HaveATenthOfEachClassHeldOut) {
  std::vector<int64_t> labels(201);
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = i == 200 ? 2 : i % 4 == 0 ? 1 : 0;
  const OpenedData data = open({{"x", arange(201)}, {"y", Tensor(labels, {201})}});
  const Batch train = *DataLoader(data.train, {.batch_size = 999}).begin();
  const Batch test = *DataLoader(data.test, {.batch_size = 999}).begin();
  EXPECT_EQ(test.x.shape(), Shape({20, 1}));
  EXPECT_TRUE(holds(sum(test.y), {5}));
  EXPECT_TRUE(std::ranges::is_permutation(values_of(concatenate({train.x, test.x})),
                                          values_of(arange(201))));
}

TEST_F(Arrays, StayOnDiskIfTheyAreLarge) {
  constexpr int64_t row_bytes = int64_t{2} * 2048 * 2048, rows = 1 << 15;
  const std::string header = npy_file(">u2", "(32768, 2048, 2048)", "");
  const std::string path = scratch.write("x.npy", header + "\1\2");
  std::filesystem::resize_file(path, header.size() + rows * row_bytes);
  write_npy(scratch.path("y.npy"), arange(rows) > 0);
  const OpenedData data = open_data(path, {.test = path});
  EXPECT_TRUE(holds(sum(flatten(get_obs(data.train, {rows - 1, 0}).x), {.axis = 1}), {0, 258}));
}

TEST_F(Arrays, ThatDisagreeAreNamed) {
  const Tensor x = ones({2, 3}), y = arange(2);
  const struct {
    NpzMembers arrays;
    Names message;
  } cases[] = {
      {{{"arr_0", x}, {"arr_1", y}}, {"x and y", "\"arr_0\", \"arr_1\""}},
      {{{"x", x}, {"y", arange(3)}}, {":x holds 2 samples", ":y holds 3 labels"}},
      {{{"x", zeros({0, 3})}, {"y", arange(0)}}, {":x holds no samples"}},
      {{{"x", ones({1})}, {"y", arange(1)}}, {"only one sample"}},
      {{{"x", x}, {"y", full({2}, NAN)}}, {":y[0]", "nan"}},
      {{{"x", x}, {"y", ones({2, 2, 2})}}, {":y does not hold labels"}},
      {{{"x", x}, {"y", y}, {"x_test", x}}, {"y_test"}},
      {{{"x", x}, {"y", y}, {"x_test", ones({2, 4})}, {"y_test", y}}, {":x_test", "[3]", "[4]"}},
  };
  for (const auto& row : cases)
    EXPECT_TRUE(fails_with<FileError>([&] { open(row.arrays); }, row.message));
  const Dataset spoilt = open(Tensor({1.F, inf}, {2}), y).train;
  EXPECT_TRUE(fails_with<FileError>([&] { get_obs(spoilt, {0, 1}); }, {":x[1]", "inf"}));
  EXPECT_TRUE(fails_with([&] { open(x, y, {.augment = {.flip = true}}); }, {"not images"}));
}

TEST(Preprocessing, RefusesTextThatContradictsItself) {
  const Preprocessing changed[] = {{.shape = {0}},
                                   {.kind = InputKind::images, .shape = {3}},
                                   {.kind = InputKind::table, .shape = {2}, .columns = {"a"}},
                                   {.shape = {2}, .mean = {0}, .deviation = {1}},
                                   {.shape = {1}, .mean = {0}, .deviation = {0}}};
  Names texts = {"", "[]", R"({"kind": 3})"};
  for (const Preprocessing& wrong : changed) texts.push_back(to_string(wrong));
  for (const std::string& text : texts) {
    EXPECT_TRUE(fails_with<FileError>([&] { parse_preprocessing(text); }, {"corrupt"})) << text;
  }
}

}  // namespace
}  // namespace ferry::testing
