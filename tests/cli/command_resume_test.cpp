#include <spawn.h>

#include <csignal>
#include <ferry/ferry.hpp>
#include <thread>

#include "command.hpp"

namespace ferry::testing {
namespace {

using std::chrono::milliseconds;

/// The batches are small, so that a signal mostly comes within an epoch.
const std::string run_of = "train data --device cpu --deterministic --batch 4 --augment shift ";
const std::string endless = run_of + "--epochs 1000000 --json ";

class Resume : public Command {
 protected:
  /// Signals the command once it has printed `cue` and `meanwhile` has returned.
  Outcome interrupted(const std::string& arguments, int signal,
                      const std::function<void()>& meanwhile,
                      const char* cue = "test accuracy") const {
    const Scratch streams;
    const std::string line = shell_line(arguments, "exec", streams);
    const char* words[] = {"sh", "-c", line.c_str(), nullptr};
    pid_t child = 0;
    if (::posix_spawnp(&child, "sh", nullptr, nullptr, const_cast<char**>(words), environ) != 0) {
      throw std::runtime_error("Cannot start sh");
    }
    int status = 0;
    while (contents_of(streams.path("err")).find(cue) == std::string::npos) {
      if (::waitpid(child, &status, WNOHANG) == child) return {status, streams};
      std::this_thread::sleep_for(milliseconds(2));
    }
    meanwhile();
    ::kill(child, signal);
    ::waitpid(child, &status, 0);
    return {status, streams};
  }

  Outcome interrupted(const std::string& arguments, int signal, int after_ms) const {
    return interrupted(arguments, signal,
                       [=] { std::this_thread::sleep_for(milliseconds(after_ms)); });
  }

  /// Its first epoch, of many samples one at a time, would take seconds.
  void kill_before_it_saves(const std::string& arguments) const {
    write_npz(scratch.path("long.npz"),
              {{"x", zeros({200'000, 1})}, {"y", arange(200'000) > 99'999}});
    const Outcome killed = interrupted(
        "train long.npz --device cpu --batch 1 --epochs 1 " + arguments, SIGKILL, [] {},
        "Training");
    ASSERT_EQ(killed.status, -SIGKILL) << killed.err;
  }

  /// Resumes the run in `folder` for two more epochs, and gives its result.
  Json expect_to_end_as_if_unbroken(const std::string& folder) const {
    const std::string rows =
        read_checkpoint_notes(scratch.path(folder + "/checkpoint.safetensors")).at("metrics");
    const std::string epochs = " --epochs " + std::to_string(std::ranges::count(rows, '\n') + 2);
    Json resumed = json_of("train --device cpu --resume --out " + folder + epochs);
    const Json unbroken = json_of(run_of + "--overwrite --out unbroken" + epochs);
    EXPECT_TRUE(model_in(folder) == model_in("unbroken"));
    EXPECT_EQ(without_times(resumed["epochs"]), without_times(unbroken["epochs"]));
    return resumed;
  }

  Names files_in(const std::string& folder) const {
    Names names;
    for (const auto& entry : std::filesystem::directory_iterator(scratch.path(folder))) {
      names.insert(entry.path().filename());
    }
    return names;
  }

  const Names run_files = {"checkpoint.safetensors", "metrics.csv", "model.safetensors",
                           "report.html"};

 private:
  static Json without_times(Json epochs) {
    for (Json& epoch : epochs) epoch.erase("seconds");
    return epochs;
  }
};

TEST_F(Resume, SavesOnASignalAndEndsWithTheSameBits) {
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) {
    const std::string folder = "stopped-" + std::to_string(signal);
    const Outcome stopped = interrupted(endless + "--out " += folder, signal, signal);
    ASSERT_EQ(stopped.status, 128 + signal) << stopped.err;
    EXPECT_THAT(stopped.err, HasSubstr("--resume --out " + folder));
    EXPECT_EQ(files_in(folder), run_files);
    const Json before = stopped.json();
    EXPECT_EQ(before["finished"], false);

    const Json after = expect_to_end_as_if_unbroken(folder);
    EXPECT_EQ(after["finished"], true);
    for (size_t i = 0; i < before["epochs"].size(); ++i) {
      EXPECT_EQ(after["epochs"][i], before["epochs"][i]);
    }
  }
}

TEST_F(Resume, SurvivesBeingKilled) {
  ASSERT_EQ(interrupted(endless + "--out run", SIGKILL, 0).status, -SIGKILL);
  for (const int after_ms : {5, 13, 34, 55, 89}) {
    const Outcome killed = interrupted(endless + "--out run --resume", SIGKILL, after_ms);
    ASSERT_EQ(killed.status, -SIGKILL) << killed.err;
  }
  scratch.write("run/.ferry-0123456789abcdef", "half a checkpoint");
  expect_to_end_as_if_unbroken("run");
  EXPECT_EQ(files_in("run"), run_files);
}

TEST_F(Resume, KeepsTheLastCheckpointWhenTheDiskIsFullOrTheLossIsNotFinite) {
  json_of(run_of + "--out run --epochs 1");
  const std::string checkpoint = file("run/checkpoint.safetensors");
  const std::string more = run_of + "--out run --resume --epochs 2";
  const Outcome full = ferry(more, "trap '' XFSZ; ulimit -f 64;");
  EXPECT_EQ(full.status, 1);
  EXPECT_THAT(full.err, HasSubstr("Cannot write run/checkpoint.safetensors: File too large"));
  EXPECT_THAT(ferry(more + " --lr 1e38").err, HasSubstr("not finite"));
  EXPECT_TRUE(file("run/checkpoint.safetensors") == checkpoint);
  EXPECT_EQ(files_in("run"), run_files);
  expect_to_end_as_if_unbroken("run");
}

TEST_F(Resume, KeepsASecondRunOutOfTheFolder) {
  interrupted(endless + "--out run", SIGTERM, [&] {
    for (const std::string option : {"--resume", "--overwrite"}) {
      EXPECT_THAT(train("--out run " + option).err, HasSubstr("another run is using it"));
    }
  });
}

TEST_F(Resume, TakesTheLatestRunAndMendsItsFiles) {
  ASSERT_EQ(train("--model mlp").status, 0);
  const Json first = train("--json").json();
  const std::string model = model_in("runs/convnet-1"),
                    metrics = file("runs/convnet-1/metrics.csv");
  for (const std::string name : {"model.safetensors", "metrics.csv", "report.html"}) {
    std::filesystem::remove(scratch.path("runs/convnet-1/" + name));
  }
  EXPECT_EQ(train("--resume --json").json(), first);
  EXPECT_EQ(files_in("runs/convnet-1"), run_files);
  EXPECT_TRUE(model_in("runs/convnet-1") == model);
  EXPECT_EQ(file("runs/convnet-1/metrics.csv"), metrics);
  EXPECT_EQ(json_of("train --resume --model mlp")["saved"], "runs/mlp-1/model.safetensors");
}

TEST_F(Resume, CanBeAddedToACommandThatOverwrites) {
  const std::string options = "--out run --overwrite --json";
  const Json first = train(options).json();
  EXPECT_EQ(train(options + " --resume").json(), first);
}

TEST_F(Resume, StartsAgainOnlyIfTheRunWasKilledBeforeItSaved) {
  expect_refusal(train("--resume"), "no run to resume in runs/");
  expect_refusal(train("--resume --out typo"), "typo/checkpoint.safetensors does not exist");
  kill_before_it_saves("--out run");
  EXPECT_EQ(ferry("train absent --resume --out run").status, 1);
  const Outcome again = ferry("train --device cpu --resume --out run --batch 50000 --json");
  EXPECT_THAT(again.err, HasSubstr("starts again"));
  EXPECT_EQ(again.json()["train_samples"], 180'000);
  EXPECT_EQ(files_in("run"), run_files);
}

TEST_F(Resume, DoesNotTakeTheRunThatWasBeingOverwritten) {
  ASSERT_EQ(train("--out run").status, 0);
  EXPECT_EQ(ferry("train absent --out run --overwrite").status, 1);
  EXPECT_EQ(files_in("run"), run_files);
  kill_before_it_saves("--out run --overwrite");
  const Json again = json_of("train --device cpu --out run --overwrite --resume --batch 50000");
  EXPECT_EQ(again["train_samples"], 180'000);
  EXPECT_EQ(files_in("run"), run_files);
}

TEST_F(Resume, PrefersTheRunWithTheGivenOptions) {
  for (const std::string rate : {"0.01", "0.02"})
    ASSERT_EQ(train("--model mlp --lr " + rate).status, 0);
  const std::string other = model_in("runs/mlp-2");
  for (const std::string epochs : {"1", "2"}) {
    EXPECT_EQ(json_of("train data --device cpu --resume --lr 0.01 --epochs " + epochs)["saved"],
              "runs/mlp-1/model.safetensors");
  }
  EXPECT_TRUE(model_in("runs/mlp-2") == other);
}

TEST_F(Resume, FindsAFileOfLabelsFromAnotherFolder) {
  write_npy(scratch.path("points.npy"), randn({20, 2}));
  write_npy(scratch.path("kinds.npy"), arange(20) > 9);
  json_of("train points.npy --label kinds.npy --device cpu --epochs 1 --out run");
  const Outcome outcome = ferry("train --device cpu --resume --epochs 2 --out .", "cd run;");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

// Whether a batch is too small depends on the number of ranks, and a checkpoint must not.
TEST_F(Resume, CountsALastBatchThatIsTooSmallToLearnFrom) {
  write_npz(scratch.path("few.npz"), {{"x", rand({3, 8, 8})}, {"y", arange(3)}});
  json_of(
      "train few.npz --test few.npz --device cpu --model resnet18 --batch 2 --epochs 1 --out run");
  const Tensor loader = read_safetensors(scratch.path("run/checkpoint.safetensors")).at("loader");
  EXPECT_EQ(loader.to_vector<int64_t>().back(), 2);
}

TEST_F(Resume, RefusesToBecomeAnotherRun) {
  ASSERT_EQ(train("--out run").status, 0);
  const std::string checkpoint = file("run/checkpoint.safetensors");
  scratch.write("other/images-idx3-ubyte", idx_file({1, 8, 8}, std::string(64, 'a')));
  scratch.write("other/labels-idx1-ubyte", idx_file({1}, "\1"));
  const std::pair<const char*, const char*> cases[] = {
      {"--batch 16", "with --batch 32, not 16"},
      {"--model mlp", "with --model \"convnet\", not \"mlp\""},
      {"--seed 1", "with --seed 0, not 1"},
      {"--test other", "were 96 for training, 32 for testing"},
  };
  for (const auto& [arguments, message] : cases) {
    const Outcome outcome = ferry(std::string("train --resume --out run --epochs 2 ") + arguments);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
  EXPECT_TRUE(file("run/checkpoint.safetensors") == checkpoint);

  scratch.write("run/checkpoint.safetensors", checkpoint.substr(0, checkpoint.size() / 2));
  EXPECT_THAT(train("--resume --out run").err, HasSubstr("checkpoint.safetensors is cut short"));
}

// The fixture is from `ferry train TABLE --test TABLE --label y --epochs 2 --lr 0.0001`.
TEST_F(Resume, TakesACheckpointOfEveryVersion) {
  scratch.write("table.csv", "x,y\n1,a\n2,a\n3,b\n4,b\n");
  for (const std::string name : {"run_v1"}) {
    scratch.write(name + "/checkpoint.safetensors",
                  contents_of(beside_program("fixtures/" + name + ".safetensors")));
    const Json epochs =
        json_of("train table.csv --test table.csv --resume --epochs 3 --out " + name)["epochs"];
    ASSERT_EQ(epochs.size(), 3);
    // The whole table is one batch, so an epoch's loss is the test loss of the epoch before.
    EXPECT_NEAR(epochs[2]["loss"].get<double>(), epochs[1]["test_loss"].get<double>(), 1e-5);
  }
}

}  // namespace
}  // namespace ferry::testing
