// `ferry train` under a launcher.

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <random>

#include "cluster.hpp"
#include "ferry/ferry.hpp"
#include "support/scratch.hpp"

namespace ferry::core {
namespace {

using Json = nlohmann::json;
using ferry::testing::contents_of;
using ferry::testing::idx_file;

const std::string command = FERRY_BUILD_DIR "/bin/ferry";

/// In batches of 16, the last training batch has 2 samples and the last test batch has 1.
constexpr uint32_t train_samples = 98, test_samples = 33;

class Train : public Cluster {
 protected:
  Train() {
    write_images("data/train", train_samples);
    write_images("data/t10k", test_samples);
  }

  /// Noisy 8 x 8 images, in which the class's row is a little brighter.
  void write_images(const std::string& prefix, uint32_t count) const {
    std::mt19937 random(count);
    std::string pixels, labels;
    for (uint32_t i = 0; i < count; ++i) {
      labels += static_cast<char>(i % 3);
      for (uint32_t at = 0; at < 64; ++at) {
        pixels += static_cast<char>(random() % 200 + (at / 8 == i % 3 ? 50 : 0));
      }
    }
    scratch.write(prefix + "-images-idx3-ubyte", idx_file({count, 8, 8}, pixels));
    scratch.write(prefix + "-labels-idx1-ubyte", idx_file({count}, labels));
  }

  /// Runs a shell line, in which `train DATA OPTION...` is the command. No ranks means no launcher.
  Outcome shell(int ranks, const std::string& line) {
    const std::string script = fmt::format(
        "cd '{}'; train() {{ exec '{}' train --device cpu --batch 16 --json \"$@\"; }}; {}",
        scratch.folder(), command, line);
    return ranks > 0 ? mpirun(ranks, {"/bin/sh", "-c", script})
                     : run_command({"-c", script}, "/bin/sh");
  }

  Json train(int ranks, const std::string& options) {
    const Outcome outcome = shell(ranks, "train data " + options);
    if (outcome.exit_code != 0) throw Error(outcome.err);
    return Json::parse(outcome.out);
  }

  /// Two ranks train without end, until rank 1 gets the signal once so many epochs are saved.
  Outcome signal_rank_1(const std::string& signal, int epochs) {
    return shell(2, fmt::format("if [ $PMIX_RANK = 1 ]; then (until [ $(cat run/metrics.csv "
                                "2>/dev/null | wc -l) -gt {} ]; do sleep 0.01; done; kill -{} $$) "
                                "& fi; train data --model mlp --epochs 1000000 --out run",
                                epochs, signal));
  }

  double largest_difference(const std::string& run, const std::string& other) const {
    const NamedTensors others = read_safetensors(scratch.path(other + "/model.safetensors"));
    std::vector<Tensor> gaps;
    for (const auto& [name, value] : read_safetensors(scratch.path(run + "/model.safetensors"))) {
      gaps.push_back(max(abs(value - others.at(name))));
    }
    return max(stack(gaps)).item<double>();
  }

  int64_t finished_epochs(const std::string& run) const {
    return std::ranges::count(
        read_checkpoint_notes(scratch.path(run + "/checkpoint.safetensors"))["metrics"], '\n');
  }

  ferry::testing::Scratch scratch;
};

/// Adam divides by the gradient's size, which magnifies the rounding of one that nearly cancels.
/// A step that was weighed wrongly moves weights by about the learning rate, 1e-3.
constexpr double rounding = 2e-5;

void expect_same_epochs(const Json& result, const Json& expected) {
  ASSERT_EQ(result["epochs"].size(), expected["epochs"].size());
  for (size_t epoch = 0; epoch < expected["epochs"].size(); ++epoch) {
    for (const char* figure : {"loss", "test_loss", "test_accuracy"}) {
      EXPECT_NEAR(result["epochs"][epoch].at(figure), expected["epochs"][epoch].at(figure), 1e-5)
          << figure;
    }
  }
}

TEST_F(Train, RanksFineTuneALanguageModelAsOneProcessDoes) {
  // The last batch has one sample, so that a rank has none.
  std::string lines;
  for (int i = 0; i < 18; ++i) lines += Json({{"text", std::string(i + 1, 'a' + i)}}).dump() + "\n";
  scratch.write("texts.jsonl", lines);
  const auto epochs = [&](int ranks) {
    const Outcome outcome =
        shell(ranks, fmt::format("train texts.jsonl --model '{}' --lora 2 --lr 0.01 --out {}",
                                 ferry::testing::beside_program("fixtures/language/llama"), ranks));
    if (outcome.exit_code != 0) throw Error(outcome.err);
    return Json::parse(outcome.out)["epochs"];
  };
  const Json alone = epochs(0), together = epochs(2);
  ASSERT_EQ(together.size(), 3);
  for (const char* figure : {"loss", "test_loss"})
    EXPECT_NEAR(together[2].at(figure), alone[2].at(figure), 1e-3) << figure;
}

TEST_F(Train, TwoOrThreeRanksEndAsOneProcessDoes) {
  const Json alone = train(0, "--model mlp --epochs 3 --out 1");
  for (const int ranks : {2, 3}) {
    const std::string run = std::to_string(ranks);
    const Json result = train(ranks, "--model mlp --epochs 3 --out " + run);
    EXPECT_EQ(result["ranks"], ranks);
    EXPECT_EQ(result["test_samples"], test_samples);
    expect_same_epochs(result, alone);
    const double gap = largest_difference("1", run);
    fmt::print("{} ranks' weights differ by {:.2}\n", ranks, gap);
    EXPECT_LT(gap, rounding);
  }
}

TEST_F(Train, OnlyRank0PrintsAndSavesWhatWasTested) {
  const Outcome outcome = shell(3, "train data --model convnet --epochs 2");
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_THAT(outcome.err, HasSubstr("3 ranks"));
  for (const char* line : {"Training convnet", "epoch 2/2  loss", "Saved"}) {
    EXPECT_NE(outcome.err.find(line), std::string::npos) << line;
    EXPECT_EQ(outcome.err.find(line), outcome.err.rfind(line)) << outcome.err;
  }
  EXPECT_FALSE(std::filesystem::exists(scratch.path("runs/convnet-2")));

  // Each rank's batch norms have seen other samples, yet the figures are those of the saved model.
  Chain model = models::convnet({.input = {1, 8, 8}, .classes = 3});
  load(model, scratch.path("runs/convnet-1/model.safetensors"));
  const Dataset test = idx_images(scratch.path("data")).test;
  const Batch all = *DataLoader(test, {.batch_size = test_samples}).begin();
  EXPECT_NEAR(Json::parse(outcome.out)["epochs"][1].at("test_loss"),
              logit_cross_entropy(model(all.x), all.y).item<double>(), 1e-5);
}

TEST_F(Train, ACheckpointResumesWithOtherNumbersOfRanks) {
  const Json alone = train(0, "--model mlp --epochs 3 --out whole");
  train(2, "--model mlp --epochs 1 --out parts");
  train(3, "--epochs 2 --out parts --resume");
  expect_same_epochs(train(0, "--epochs 3 --out parts --resume"), alone);
  const double gap = largest_difference("whole", "parts");
  fmt::print("after 2, 3 and 1 ranks the weights differ by {:.2}\n", gap);
  EXPECT_LT(gap, rounding);
}

TEST_F(Train, ASignalToOneRankStopsAllAtOneBatch) {
  const Outcome outcome = signal_rank_1("TERM", 1);
  EXPECT_EQ(outcome.exit_code, 143);
  EXPECT_THAT(outcome.err, HasSubstr("Stopped by SIGTERM"));
  std::filesystem::copy(scratch.path("run"), scratch.path("copy"));
  // Where it stopped varies, and further learning could magnify rounding without bound.
  const std::string resume =
      fmt::format("--resume --lr 0 --epochs {} --out ", finished_epochs("run") + 1);
  expect_same_epochs(train(3, resume + "run"), train(0, resume + "copy"));
}

TEST_F(Train, AKilledRankEndsTheJobAndLeavesACheckpoint) {
  const Stopwatch watch;
  EXPECT_TRUE(failed_saying(signal_rank_1("KILL", 0), "rank 1"));
  EXPECT_LT(watch.seconds(), 30);
  const int64_t epochs = finished_epochs("run") + 1;
  if (epochs == 1) {
    EXPECT_FALSE(std::filesystem::exists(scratch.path("run/model.safetensors")));
  }
  EXPECT_EQ(train(0, fmt::format("--epochs {} --out run --resume", epochs))["epochs"].size(),
            epochs);
}

TEST_F(Train, ARankWithoutItsDataEndsTheJobAndSpoilsNothing) {
  train(0, "--model mlp --epochs 1 --out run");
  const std::string checkpoint = contents_of(scratch.path("run/checkpoint.safetensors"));
  std::filesystem::copy(scratch.path("data"), scratch.path("data0"));
  const std::string resume = "train data$PMIX_RANK --epochs 2 --out run --resume";
  const Stopwatch watch;
  const Outcome outcome = shell(2, resume);
  EXPECT_LT(watch.seconds(), 30);
  EXPECT_TRUE(failed_saying(outcome, "ferry: rank 1: "));
  EXPECT_THAT(outcome.err, HasSubstr("data1"));
  EXPECT_EQ(contents_of(scratch.path("run/checkpoint.safetensors")), checkpoint);
  EXPECT_EQ(train(2, "--epochs 2 --out run --resume")["epochs"].size(), 2);
}

TEST_F(Train, RanksWithDifferentDataOrOptionsAreRefused) {
  std::filesystem::copy(scratch.path("data"), scratch.path("data0"));
  write_images("data1/train", train_samples - 1);
  write_images("data1/t10k", test_samples);
  EXPECT_TRUE(failed_saying(shell(2, "train data$PMIX_RANK --model mlp --out run"), "their data"));
  EXPECT_TRUE(failed_saying(shell(2, "train data --model mlp --out other --seed $PMIX_RANK"),
                            "their options"));
}

TEST_F(Train, RanksWithDifferentLanguageModelsAreRefused) {
  scratch.write("texts.jsonl", R"({"text": "A ferry"})");
  for (const std::string rank : {"0", "1"}) {
    std::filesystem::copy(ferry::testing::beside_program("fixtures/language/llama"),
                          scratch.path("base" + rank));
  }
  NamedTensors weights = read_safetensors(scratch.path("base1/model.safetensors"));
  Tensor& changed = weights.at("model.norm.weight");
  changed = changed * 2;
  write_safetensors(scratch.path("base1/model.safetensors"), weights);
  EXPECT_TRUE(failed_saying(shell(2, "train texts.jsonl --model base$PMIX_RANK --lora 2 --out run"),
                            "their --model"));
}

TEST_F(Train, ALauncherThatDisagreesWithMpiIsRefusedWithTheRemedy) {
  const std::pair<const char*, const char*> cases[] = {
      {"OMPI_COMM_WORLD_SIZE=4", "but MPI finds 1"},
      {"PMI_SIZE=4 PMI_RANK=1", "the mpirun of the MPI that ferry uses"},
      {"SLURM_NTASKS=4 SLURM_PROCID=0", "srun --mpi=pmix"},
      {"SLURM_STEP_NUM_TASKS=4 SLURM_NTASKS=1", "srun --mpi=pmix"},
      {"SLURM_NTASKS=many", "should be a number"},
      {"PMI_SIZE=2 FERRY_DISABLE=mpi", "Take mpi out of FERRY_DISABLE"}};
  for (const auto& [settings, words] : cases) {
    const Outcome outcome = shell(0, fmt::format("export {}; train data --out run", settings));
    EXPECT_TRUE(failed_saying(outcome, words)) << settings;
    EXPECT_EQ(outcome.exit_code, 1);
  }
  EXPECT_TRUE(failed_saying(shell(2, "export FERRY_DISABLE=mpi; train data --out run"),
                            "the mpi extension does not work"));
  EXPECT_EQ(scratch.names(), std::set<std::string>{"data"});

  const std::string one_epoch = "train data --model mlp --epochs 1";
  EXPECT_TRUE(succeeded(
      shell(0, "export SLURM_STEP_NUM_TASKS=1 SLURM_NTASKS=4 FERRY_DISABLE=mpi; " + one_epoch)));
  EXPECT_TRUE(succeeded(shell(2, "export SLURM_STEP_NUM_TASKS=1; " + one_epoch)));
}

}  // namespace
}  // namespace ferry::core
