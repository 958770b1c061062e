// No run is tested on what its weights were trained on.

#include <fmt/format.h>

#include <ferry/ferry.hpp>
#include <numeric>

#include "command.hpp"

namespace ferry::testing {
namespace {

using Rows = std::vector<int>;

Rows rows(int first, int end) {
  Rows numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Rows operator+(Rows a, const Rows& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Rows reversed(const Rows& given) { return {given.rbegin(), given.rend()}; }

/// The labels are random, so a model is right on half of the unseen samples, and on all that it has
/// learnt by heart.
class HonestScore : public Command, public ::testing::WithParamInterface<std::string> {
 protected:
  static constexpr int count = 400, features = 48;

  /// Gives the options that name the data.
  std::string write(const std::string& stem, const Rows& numbers) const {
    std::vector<uint8_t> x;
    std::vector<int64_t> y;
    std::string table = fmt::format("y,f{}\n", fmt::join(rows(0, features), ",f"));
    for (const int number : numbers) {
      std::mt19937 random(number);
      std::vector<uint8_t> values(features);
      for (uint8_t& value : values) value = random() % 2 * 255;
      y.push_back(random() % 2);
      x.insert(x.end(), values.begin(), values.end());
      table += fmt::format("{},{}\n", y.back(), fmt::join(values, ","));
      // A picture's name is its place, so that reordering renames it.
      if (GetParam() == "pictures") {
        scratch.write(fmt::format("{}/{}/{:04}.png", stem, y.back(), y.size()),
                      encode_png(f32(Tensor(values, {1, 6, 8})) / 255));
      }
    }
    if (GetParam() == "pictures") return stem;
    if (GetParam() == "table") return scratch.write(stem + ".csv", table);
    write_npz(scratch.path(stem + ".npz"),
              {{"x", Tensor(x, {y.size(), features})}, {"y", Tensor(y, {y.size()})}});
    return stem + ".npz";
  }

  std::string command(const std::string& data) const {
    return "train " + data + (GetParam() == "table" ? " --label y" : "") +
           " --device cpu --model mlp --weight-decay 0 --no-validation ";
  }

  void learn_by_heart(const std::string& data, const std::string& options) const {
    const Json result = json_of(command(data) + "--lr 0.003 --epochs 25 " + options);
    ASSERT_LT(result["epochs"].back()["loss"], 0.05);
    EXPECT_LT(result["test_accuracy"], 0.7);
  }

  /// As a run that starts from those weights reports it.
  Json score_of(const std::string& run, const std::string& data, const std::string& options) const {
    return json_of(command(data) + "--lr 0 --epochs 1 --weights " + run + " " + options);
  }
};

INSTANTIATE_TEST_SUITE_P(Of, HonestScore, ::testing::Values("table", "array", "pictures"),
                         [](const auto& info) { return info.param; });

TEST_P(HonestScore, SurvivesAddingReorderingAndReseeding) {
  const std::string first = write("first", rows(0, count));
  learn_by_heart(first, "--out run");
  const std::string turned = write("turned", reversed(rows(0, count)));
  for (const auto& [data, options] : {std::pair(write("more", rows(-1, count)), ""),
                                      {first, "--seed 1"},
                                      {turned, ""},
                                      {write("twice", rows(0, count) + rows(0, count)), ""}}) {
    const Json result = score_of("run", data, options);
    EXPECT_LT(result["test_accuracy"], 0.7) << data << options;
    EXPECT_GE(result["test_samples"], count / 10) << data << options;
  }
  const Outcome resumed = ferry("train " + turned + " --resume --out run --epochs 26");
  EXPECT_EQ(resumed.status, 1);
  EXPECT_THAT(resumed.err, HasSubstr("start another run from its model with --weights"));
}

TEST_P(HonestScore, RemembersWhatAnyEarlierRunLearnt) {
  const std::string first = write("first", rows(0, count));
  learn_by_heart(first, "--out a");
  score_of("a", write("second", rows(count, 2 * count)), "--out b");
  const Json result = score_of("b", write("both", reversed(rows(0, 2 * count))), "--seed 2");
  EXPECT_EQ(result["test_samples"], 2 * count / 10);
  EXPECT_LT(result["test_accuracy"], 0.7);

  const Json all = json_of("evaluate b " + first + " --device cpu");
  EXPECT_EQ(all["samples"], count);
  EXPECT_GT(all["accuracy"], 0.9);
  EXPECT_EQ(all["unseen"]["samples"], count / 10);
  EXPECT_LT(all["unseen"]["accuracy"], 0.7);
}

TEST_P(HonestScore, KeepsCopiesOnOneSide) {
  learn_by_heart(write("twice", rows(0, count) + rows(0, count)), "--out twice-run");
  const std::string overlapping = write("overlapping", rows(count - 60, count + 20));
  learn_by_heart(write("first", rows(0, count)), "--out run --test " + overlapping);
}

TEST_P(HonestScore, LeavesLearntSamplesOutOfAGivenTestSet) {
  const std::string first = write("first", rows(0, count)), fresh = write("fresh", rows(-60, 0));
  learn_by_heart(first, "--out run --test " + fresh);
  const std::string other = write("other", rows(count, count + 50));
  EXPECT_EQ(score_of("run", other, "--test " + write("mixed", rows(-60, 90)))["test_samples"], 60);

  const Outcome refused = ferry(command(first) + "--weights run/model.safetensors");
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.err, HasSubstr("Name other samples with --test"));
  EXPECT_LT(score_of("run", first, "--test " + fresh)["test_accuracy"], 0.7);
}

}  // namespace
}  // namespace ferry::testing
