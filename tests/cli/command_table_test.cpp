// Training on tables with text, dates and gaps, and going on from such a run.

#include <fmt/format.h>

#include <ferry/ferry.hpp>

#include "command.hpp"

namespace ferry::testing {
namespace {

using ::testing::ContainsRegex;

class Tables : public Command {
 protected:
  /// The class follows from the colour and the size together. `order` is a format for the five.
  void write_table(const std::string& name, const std::string& order,
                   bool is_reversed = false) const {
    std::string text = fmt::format(fmt::runtime(order), "id", "colour", "size", "when", "y");
    for (int row = 0; row < 200; ++row) {
      const int i = is_reversed ? 199 - row : row, size = 100 * (i % 2) + i % 7;
      const bool is_red = i % 3 == 0;
      text += fmt::format(fmt::runtime(order), i + 1, is_red ? "red" : "blue",
                          is_red && i % 5 == 0 ? "NA" : std::to_string(size),
                          fmt::format("{}/03/2024", 1 + i % 29),
                          !is_red && size > 50 ? "big" : "other");
    }
    scratch.write(name, text);
  }

  void write_ages(int offset, const std::string& name = "t.csv") const {
    std::string text = "id,x,age\n";
    for (int i = 0; i < 210; ++i)
      text += fmt::format("{},{}.5,{}\n", i + 1, i % 21 + offset, 20 + i % 21);
    scratch.write(name, text);
  }

  void copy_run(const std::string& fixture) const {
    for (const char* name : {"model", "checkpoint"}) {
      scratch.write(
          fmt::format("run/{}.safetensors", name),
          contents_of(beside_program(fmt::format("fixtures/{}_{}.safetensors", fixture, name))));
    }
  }
};

TEST_F(Tables, AreDescribedTrainedOnAndPredicted) {
  write_table("t.csv", "{},{},{},{},{}\n");
  const Outcome outcome = ferry("train t.csv --label y --device cpu --epochs 15 --out run --json");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.json()["epochs"].back()["test_accuracy"], 1);
  for (const char* line :
       {"colour +2 categories: blue, red", "size +number; some are missing",
        "when +date, day first", "id +left out: it holds ids", "y +the label, 2 classes"}) {
    EXPECT_THAT(outcome.err, ContainsRegex(line));
  }
  scratch.write("new.csv", "Size,When,Colour\n103,2024-03-04,blue\n,04/03/2024,red\n3,,green\n");
  const Json predictions = json_of("predict run new.csv --device cpu")["predictions"];
  for (const int row : {0, 1, 2})
    EXPECT_EQ(predictions.at(row)["label"], row == 0 ? "big" : "other");

  write_table("turned.csv", "{4},{3},{2},{1},{0}\n");
  const Json again =
      json_of("train turned.csv --weights run/model.safetensors --device cpu --lr 0 --epochs 1");
  EXPECT_EQ(again["epochs"][0]["test_loss"], outcome.json()["test_loss"]);
}

TEST_F(Tables, ResumeWithTheSameBitsInAnyOrderOfColumnsButNotOfRows) {
  write_table("t.csv", "{},{},{},{},{}\n");
  const std::string options = "train t.csv --label y --ignore when --device cpu --deterministic ";
  json_of(options + "--epochs 2 --out whole");
  json_of(options + "--epochs 1 --out run");
  write_table("reversed.csv", "{},{},{},{},{}\n", true);
  EXPECT_THAT(ferry("train reversed.csv --resume --out run --epochs 2").err,
              HasSubstr("the samples or their order differ"));
  write_table("turned.csv", "{4},{3},{2},{1},{0}\n");
  json_of("train turned.csv --resume --out run --epochs 2 --device cpu");
  EXPECT_TRUE(model_in("run") == model_in("whole"));
}

// Release 0.1 took this table's id as an input and its ages as 21 classes. The fixture is from
// `ferry train t.csv --label age --epochs 1 --deterministic --device cpu`, and the figures are that
// release's.
TEST_F(Tables, OfAnEarlierReleasePredictAndResumeAsTheyDid) {
  copy_run("release_0.1/table");
  write_ages(1);
  const std::string resume = "train t.csv --resume --out run --epochs 2 --device cpu";
  EXPECT_THAT(ferry(resume).err, HasSubstr("other data"));
  write_ages(0);
  const Json first = json_of("predict run t.csv --device cpu")["predictions"][0];
  EXPECT_EQ(first["label"], "25");
  EXPECT_NEAR(first["probability"].get<double>(), 0.07454405, 1e-6);
  const Json last = json_of(resume)["epochs"].at(1);
  EXPECT_NEAR(last["loss"].get<double>(), 2.9455111, 1e-5);
  EXPECT_NEAR(last["test_loss"].get<double>(), 2.9055654, 1e-5);
}

// Such a model does not list its samples, so they have to come from its checkpoint.
TEST_F(Tables, OfAnEarlierReleaseAreNotTestedOnWhatTheyLearnt) {
  copy_run("release_0.1/table");
  write_ages(0);
  const std::string go_on = "train t.csv --weights run/model.safetensors --device cpu --epochs 1 ";
  const Json then = json_of("train t.csv --resume --out run --epochs 1 --device cpu")["epochs"][0];
  copy_run("release_0.1/table");
  EXPECT_NEAR(json_of(go_on + "--lr 0 --seed 5")["test_loss"].get<double>(),
              then["test_loss"].get<double>(), 1e-5);

  std::filesystem::remove(scratch.path("run/checkpoint.safetensors"));
  EXPECT_THAT(ferry(go_on).err, HasSubstr("Name samples that it has never seen with --test"));
  write_ages(3, "new.csv");
  EXPECT_EQ(json_of(go_on + "--test new.csv")["test_samples"], 210);
}

// The fixture is from `ferry train t.csv --label y --hidden 4 --lr 0.05 --epochs 2
// --deterministic`.
TEST_F(Tables, OfThisReleaseKeepTheirModelsAndTheirSamples) {
  copy_run("release_0.2/table");
  write_table("t.csv", "{},{},{},{},{}\n");
  const Json score = json_of("evaluate run t.csv --device cpu");
  EXPECT_NEAR(score["loss"].get<double>(), 0.0865636, 1e-5);
  EXPECT_EQ(score["unseen"]["samples"], 20);
  EXPECT_NEAR(score["unseen"]["loss"].get<double>(), 0.0901014, 1e-5);
  const Json resumed = json_of("train t.csv --resume --out run --epochs 3 --device cpu");
  EXPECT_NEAR(resumed["epochs"].at(2)["validation_error"].get<double>(), 0.0049753, 1e-5);
}

}  // namespace
}  // namespace ferry::testing
