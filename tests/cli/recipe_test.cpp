// Which model a run keeps, and the options that shape its training.

#include <ferry/ferry.hpp>

#include "command.hpp"

namespace ferry::testing {
namespace {

class Recipe : public Command {
 protected:
  /// y is the first of ten features, plus noise.
  std::string write(const std::string& name, int64_t count, double noise) const {
    seed(std::hash<std::string>()(name));
    const Tensor x = randn({count, 10});
    write_npz(scratch.path(name), {{"x", x}, {"y", select(x, 1, 0) + noise * randn({count})}});
    return scratch.path(name);
  }

  TrainRunOptions on(const std::string& data) const {
    return {.data = data,
            .deterministic = true,
            .device = "cpu",
            .out = scratch.path("run"),
            .overwrite = true};
  }

  std::vector<float> weights(const std::string& name = "1.weight") const {
    return read_safetensors(scratch.path("run/model.safetensors")).at(name).to_vector<float>();
  }
};

TEST_F(Recipe, DoesNotOverfitASmallNoisyTableOrUnderfitACleanOne) {
  for (const auto& [noise, best_r2] : {std::pair(1.0, 0.5), {0.0, 1.0}}) {
    const RunSummary run = train_run(on(write("small.npz", 300, noise)));
    EXPECT_EQ(run.options.weight_decay > 1, noise > 0);
    const RunEvaluation found =
        evaluate_run(run.options.out, write("new.npz", 5000, noise), {.device = "cpu"});
    EXPECT_GT(found.all.r2, best_r2 - 0.06);
    EXPECT_EQ(found.unseen.value().samples, 5000);
  }
}

TEST_F(Recipe, SavesTheEpochWithTheLeastValidationErrorWhateverIsTested) {
  TrainRunOptions options = on(write("train.npz", 300, 1));
  options.epochs = 30;
  options.weight_decay = 0;
  std::vector<std::vector<float>> saved;
  for (const char* test : {"a.npz", "b.npz"}) {
    options.test = write(test, 50, 1);
    const RunSummary run = train_run(options);
    const auto best = std::ranges::min_element(run.epochs, {}, &RunEpoch::validation_error);
    EXPECT_EQ(run.best_epoch, best - run.epochs.begin() + 1);
    EXPECT_LT(run.best_epoch, 30);
    EXPECT_EQ(run.train_samples, 300);
    EXPECT_EQ(run.validation_samples, 30);
    EXPECT_EQ(run.test.r2, best->test.r2);
    EXPECT_NEAR(evaluate_run(run.saved, options.test, {.device = "cpu"}).all.r2, run.test.r2, 1e-5);
    saved.push_back(weights());
  }
  EXPECT_TRUE(saved[0] == saved[1]);
}

TEST_F(Recipe, KeepsTheBestModelWhenMoreTrainingSpoilsIt) {
  const std::string first = "train " + write("d.npz", 300, 0.1) + " --device cpu --weight-decay 0 ";
  const Json good = json_of(first + "--epochs 5 --out run");
  const std::vector<float> before = weights();
  for (const char* more :
       {"--resume --epochs 7", "--overwrite --weights run/model.safetensors --epochs 2"}) {
    const Json spoilt = json_of(first + "--out run --lr 30 " + more);
    EXPECT_LT(spoilt["epochs"].back()["test_r2"], 0.5);
    EXPECT_NEAR(spoilt["test_r2"].get<double>(), good["test_r2"].get<double>(), 1e-5);
    EXPECT_TRUE(weights() == before);
  }
}

TEST_F(Recipe, AProgramCanWatchStopAndResumeARun) {
  TrainRunOptions options = on(write("d.npz", 200, 0.5));
  options.epochs = 3;
  options.schedule = "cosine";
  train_run(options);
  const std::string unbroken = model_in("run");
  for (const int last : {0, 2, 5, 6, 7, 9}) {
    int batches = 0;
    size_t epochs = 0;
    options.resume = false;
    const RunSummary stopped =
        train_run(options, {.on_batch = [&](const RunProgress&) { ++batches; },
                            .on_epoch = [&](const RunSummary&) { ++epochs; },
                            .should_stop = [&] { return batches >= last; }});
    EXPECT_FALSE(stopped.finished);
    EXPECT_EQ(stopped.epochs.size(), epochs);
    options.resume = true;
    EXPECT_TRUE(train_run(options, {.on_note = [](const std::string&) {}}).finished);
    EXPECT_TRUE(model_in("run") == unbroken) << last;
  }
  options.optimiser = "lion";
  EXPECT_THAT([&] { train_run(options); }, ::testing::ThrowsMessage<Error>(HasSubstr("adamw")));
}

TEST_F(Recipe, EachOptionChangesTheModelAndStillLearns) {
  const std::string run = "train " + write("d.npz", 200, 0) +
                          " --device cpu --deterministic --epochs 15 --out run --overwrite ";
  std::set<std::vector<float>> models;
  for (const char* option :
       {"", "--weight-decay 1", "--optimiser adam --weight-decay 0.01", "--optimiser sgd",
        "--optimiser momentum", "--optimiser nesterov", "--optimiser rmsprop",
        "--optimiser adagrad", "--schedule cosine", "--schedule linear", "--schedule step",
        "--schedule one-cycle", "--no-average", "--no-validation", "--hidden 0 --lr 0.05",
        "--hidden 40,30,20"}) {
    EXPECT_GT(json_of(run + option)["test_r2"], 0.7) << option;
    EXPECT_TRUE(models.insert(weights()).second) << option;
  }
  EXPECT_EQ(weights("5.weight").size(), 30 * 20);
  EXPECT_EQ(json_of("predict run d.npz --device cpu")["predictions"].size(), 200);
  EXPECT_THAT(ferry("train --resume --out run --hidden 9").err, HasSubstr("[40,30,20], not [9]"));
  EXPECT_THAT(train("--model convnet --hidden 9").err, HasSubstr("--hidden sizes an mlp"));
}

// With the whole table as one batch, plain descent has a closed form.
TEST_F(Recipe, DecaysWeightsButNotBiases) {
  TrainRunOptions options = on(write("d.npz", 30, 0));
  options.optimiser = "sgd";
  options.epochs = 1;
  const auto after = [&](double rate, double decay) {
    options.lr = rate;
    options.weight_decay = decay;
    train_run(options);
    return std::pair(weights()[0], weights("1.bias")[0]);
  };
  const auto start = after(0, 0), plain = after(0.1, 0), decayed = after(0.1, 2);
  EXPECT_NEAR(decayed.first, plain.first - 0.1 * 2 * start.first, 1e-6);
  EXPECT_NEAR(decayed.second, plain.second, 1e-7);
}

TEST_F(Recipe, PredictsTheLikeliestClassesAndEvaluates) {
  const Json run = json_of("train data --device cpu --epochs 2 --batch 16 --out run");
  const Json answer = json_of("predict run data/t10k-images-idx3-ubyte.gz --top 5");
  ASSERT_FALSE(answer["predictions"].empty());
  for (const Json& prediction : answer["predictions"]) {
    const Json& top = prediction["top"];
    ASSERT_EQ(top.size(), 3);
    EXPECT_EQ(top[0]["label"], prediction["label"]);
    double total = 0, last = prediction["probability"];
    for (const Json& ranked : top) {
      EXPECT_LE(ranked["probability"], last);
      total += last = ranked["probability"];
    }
    EXPECT_NEAR(total, 1, 1e-5);
  }
  const Json score = json_of("evaluate run data");
  EXPECT_EQ(score["samples"], 32);
  EXPECT_EQ(score["accuracy"], run["test_accuracy"]);

  // A class that the model lacks is never right.
  write_npz(scratch.path("new.npz"), {{"x", rand({4, 8, 8})}, {"y", full({4}, 9, DType::i64)}});
  EXPECT_EQ(json_of("evaluate run new.npz")["accuracy"], 0);
}

TEST_F(Recipe, SavesTheRunThoughItsOutputCannotBeWritten) {
  const Outcome outcome = train("--out run", R"(sh -c '"$0" "$@" >/dev/full')");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("No space left on device"));
  EXPECT_EQ(json_of("evaluate run data")["samples"], 32);
}

}  // namespace
}  // namespace ferry::testing
