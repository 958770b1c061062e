// Training on each kind of data, what the run's files then say, and predicting from them.

#include <fmt/format.h>

#include <ferry/ferry.hpp>

#include "command.hpp"

namespace ferry::testing {
namespace {

using ::testing::EndsWith;
using ::testing::StartsWith;

class OwnData : public Command {
 protected:
  OwnData() { seed(0); }

  /// Noisy pictures in which each class has its own colour.
  void write_pictures(const std::string& folder, const std::vector<std::string>& classes, int count,
                      const Shape& shape = {3, 10, 12}) const {
    for (size_t label = 0; label < classes.size(); ++label) {
      const Tensor colour = reshape(one_hot(Tensor({int64_t(label)}, {}), 3), {3, 1, 1});
      for (int i = 0; i < count; ++i) {
        scratch.write(fmt::format("{}/{}/{}.png", folder, classes[label], i),
                      encode_png(0.7 * colour + 0.3 * rand(shape)));
      }
    }
  }

  Predictor predictor(const std::string& run) const {
    return Predictor(scratch.path(run), Device());
  }
};

TEST_F(OwnData, PicturesInFolders) {
  write_pictures("pictures", {"red", "green", "blue"}, 20);
  const Json result = json_of("train pictures --out run --epochs 10 --batch 8");
  EXPECT_EQ(result["model"], "convnet");
  EXPECT_EQ(result["classes"], Json({"blue", "green", "red"}));
  EXPECT_EQ(result["train_samples"], 54);
  EXPECT_EQ(result["epochs"].back()["test_accuracy"], 1);

  write_pictures("new", {"a", "b"}, 2, {3, 31, 17});
  const Json predictions = json_of("predict run new/b/1.png new/a --batch 2")["predictions"];
  const std::pair<const char*, const char*> expected[] = {
      {"new/b/1.png", "green"}, {"new/a/0.png", "red"}, {"new/a/1.png", "red"}};
  ASSERT_EQ(predictions.size(), std::size(expected));
  for (size_t i = 0; i < predictions.size(); ++i) {
    EXPECT_EQ(predictions[i]["input"], expected[i].first);
    EXPECT_EQ(predictions[i]["label"], expected[i].second);
    EXPECT_NEAR(predictions[i]["probability"].get<double>(), 0.9, 0.1);
  }
  EXPECT_THAT(ferry("predict run/model.safetensors new/a/0.png").out,
              StartsWith("new/a/0.png\tred\t"));
}

TEST_F(OwnData, LargePicturesAreShrunkUnlessTheOptionsSayOtherwise) {
  write_pictures("pictures", {"a", "b"}, 2, {3, 50, 100});
  const std::pair<const char*, Shape> cases[] = {
      {"", {3, 32, 64}}, {"--model mlp", {3, 50, 100}}, {"--size 8", {3, 8, 8}}};
  for (const auto& [options, shape] : cases) {
    json_of(std::string("train pictures --test pictures --epochs 1 --out run --overwrite ") +
            options);
    EXPECT_EQ(predictor("run").preprocessing().shape, shape);
  }
}

TEST_F(OwnData, Arrays) {
  const Tensor x = randn({200, 4});
  const Tensor y = where(select(x, 1, 0) > 0, 7, -2).to(DType::i64);
  write_npz(scratch.path("d.npz"), {{"x", x}, {"y", y}});
  const Json result = json_of("train d.npz --out run --epochs 20");
  EXPECT_EQ(result["model"], "mlp");
  EXPECT_EQ(result["classes"], Json({"-2", "7"}));

  write_npy(scratch.path("new.npy"), Tensor({2.f, 0.f, 0.f, 0.f, -2.f, 0.f, 0.f, 0.f}, {2, 4}));
  const Json predictions = json_of("predict run new.npy")["predictions"];
  EXPECT_EQ(predictions.at(0)["label"], "7");
  EXPECT_EQ(predictions.at(1)["label"], "-2");

  write_npy(scratch.path("narrow.npy"), zeros({2, 3}));
  save(Dense(1, 1), scratch.path("foreign"));
  for (const auto& [arguments, message] : {std::pair("run new.npy narrow.npy", "narrow.npy"),
                                           {"run absent.png", "absent.png"},
                                           {"data new.npy", "data/model.safetensors"},
                                           {"foreign new.npy", "not a model that ferry train"}}) {
    const Outcome outcome = ferry(std::string("predict ") + arguments);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr(message));
    EXPECT_EQ(outcome.out, "");
  }
}

TEST_F(OwnData, ATableOfClassesOrNumbers) {
  std::string table = "area,kind,rooms,price\n";
  for (int i = 0; i < 200; ++i) {
    const int area = 40 + i * 37 % 160, rooms = 1 + i % 5;
    table += fmt::format("{},{},{},{}.5\n", area, area > 120 ? "house" : "flat", rooms,
                         1000 * area + 5000 * rooms);
  }
  scratch.write("homes.csv", table);
  scratch.write("new.csv", "rooms,area\n2,60\n4,180\n");

  const Json kinds = json_of("train homes.csv --label kind --ignore price --out kinds --epochs 20");
  EXPECT_EQ(kinds["classes"], Json({"flat", "house"}));
  EXPECT_THAT(ferry("predict kinds new.csv").out, HasSubstr("new.csv:3\thouse\t"));

  const Json prices = json_of("train --ignore kind homes.csv --label price --out prices");
  EXPECT_EQ(prices["task"], "regression");
  const Json& last = prices["epochs"].back();
  EXPECT_TRUE(last.at("test_accuracy").is_null());
  EXPECT_GT(last["test_r2"], 0.99);
  EXPECT_LT(last["test_rmse"], 4000);
  const Json predictions = json_of("predict prices new.csv")["predictions"];
  EXPECT_NEAR(predictions.at(0)["values"].at(0).get<double>(), 70'000, 5000);
  EXPECT_NEAR(std::stod(predictions.at(1)["label"].get<std::string>()), 200'000, 5000);
  EXPECT_THAT(file("prices/metrics.csv"),
              StartsWith("epoch,loss,test_loss,test_rmse,test_r2,seconds\n1,"));
  EXPECT_THAT(file("prices/report.html"), HasSubstr("<td>homes.csv:"));
}

TEST_F(OwnData, ImageNetWeightsGetANewHeadAndTheirPreprocessing) {
  const Chain published = models::resnet18();
  save(published, scratch.path("published"));
  write_pictures("pictures", {"a", "b"}, 1);
  const std::string options =
      "train pictures --test pictures --epochs 1 --lr 0 --weights published";
  const Outcome outcome = ferry(options + " --model resnet18 --out run");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err,
              HasSubstr("Replaced the head (fc), as the classes differ: published has 1000"));
  const Predictor tuned = predictor("run");
  EXPECT_EQ(tuned.preprocessing().shape, Shape({3, 53, 64}));
  EXPECT_EQ(tuned.preprocessing().mean, std::vector({0.485, 0.456, 0.406}));
  EXPECT_EQ(state(tuned.model()).at("conv1.weight").to_vector<float>(),
            state(published).at("conv1.weight").to_vector<float>());

  EXPECT_THAT(ferry(options + " --model resnet50").err,
              HasSubstr("layer1.0.conv1.weight is f32 [64, 64, 1, 1] in the model"));
  EXPECT_THAT(ferry(options).err, HasSubstr("Name the weights' network with --model"));
}

TEST_F(OwnData, AnEarlierRunsModelBringsItsNetworkAndKeepsItsHeadForTheSameClasses) {
  write_pictures("first", {"a", "b"}, 2);
  write_pictures("second", {"c", "d"}, 2, {3, 20, 20});
  json_of("train first --test first --model mlp --epochs 1 --out run");
  const std::string options = " --epochs 1 --weights run/model.safetensors";
  EXPECT_THAT(ferry("train first --test first" + options).err, Not(HasSubstr("head")));
  const Outcome other = ferry("train second --test second" + options);
  EXPECT_EQ(other.status, 0);
  EXPECT_THAT(other.err, HasSubstr("Replaced the head"));
  EXPECT_THAT(other.err, HasSubstr("Training mlp"));
}

TEST_F(OwnData, NamesStayTextInTheReportAndTheMetrics) {
  const std::vector<std::string> classes = {"<b>&amp;", "=1+1,\"x\"", "caf\xe9"};
  write_pictures("pets/train", classes, 8);
  write_pictures("pets/test", classes, 3);
  std::filesystem::rename(scratch.path("pets/test/" + classes[0] + "/0.png"),
                          scratch.path("pets/test/" + classes[1] + "/\"><i>.png"));
  json_of("train pets --out run --epochs 8 --batch 4");

  const std::string metrics = file("run/metrics.csv");
  EXPECT_THAT(metrics,
              StartsWith("epoch,loss,test_loss,test_accuracy,seconds,"
                         "\"accuracy_<b>&amp;\",\"accuracy_=1+1,\"\"x\"\"\",\"accuracy_caf"));
  EXPECT_EQ(std::ranges::count(metrics, '\n'), 1 + 8);
  EXPECT_THAT(metrics, EndsWith(",1,0.75,1\n"));

  const std::string report = file("run/report.html");
  for (const char* part : {"<b>88.89%</b>", "<polyline", "<span>&lt;b&gt;&amp;amp;</span>",
                           "taken for &lt;b&gt;&amp;amp;", "/&quot;&gt;&lt;i&gt;.png",
                           "<img src=\"data:image/png;base64,iVBORw0KGgo"}) {
    EXPECT_THAT(report, HasSubstr(part));
  }
  for (const char* part : {"<i>", "<b>&amp;", "caf\xe9", "<script", "<link", "://"}) {
    EXPECT_THAT(report, Not(HasSubstr(part)));
  }
  EXPECT_EQ(json_of("train --resume --out run --epochs 9")["epochs"].size(), 9);
}

}  // namespace
}  // namespace ferry::testing
