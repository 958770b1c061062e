#pragma once

// Running the command as a user does.

#include <gmock/gmock.h>
#include <sys/wait.h>

#include <nlohmann/json.hpp>
#include <random>

#include "support/scratch.hpp"

namespace ferry::testing {

using ::testing::HasSubstr;
using ::testing::Not;
using Json = nlohmann::json;
using Names = std::set<std::string>;

struct Outcome {
  int status;  ///< Or minus the signal that killed it.
  std::string out, err;

  Outcome(int wait_status, const Scratch& streams)
      : status(WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : -WTERMSIG(wait_status)),
        out(contents_of(streams.path("out"))),
        err(contents_of(streams.path("err"))) {}

  Json json() const { return Json::parse(out); }
};

/// Runs in a folder that holds only `data`: noisy 8 x 8 images with the class's row lit.
class Command : public ::testing::Test {
 protected:
  Command() {
    write_images("train", 96);
    write_images("t10k", 32);
  }

  /// `before` is put in front of the command: variables, or shell settings.
  Outcome ferry(const std::string& arguments, const std::string& before = "") const {
    const Scratch streams;
    return {std::system(shell_line(arguments, before, streams).c_str()), streams};
  }

  std::string shell_line(const std::string& arguments, const std::string& before,
                         const Scratch& streams) const {
    return "cd '" + scratch.folder() + "' && unset FERRY_QUIET FERRY_DEVICE; " + before + " '" +
           beside_program("../bin/ferry") + "' " + arguments + " >'" + streams.path("out") +
           "' 2>'" + streams.path("err") + "'";
  }

  /// The result of a command that has to succeed.
  Json json_of(const std::string& arguments) const {
    const Outcome outcome = ferry(arguments + " --json");
    if (outcome.status != 0) throw std::runtime_error(arguments + "\n" + outcome.err);
    return outcome.json();
  }

  Outcome train(const std::string& arguments, const std::string& before = "") const {
    return ferry("train data --device cpu --epochs 1 --batch 32 " + arguments, before);
  }

  /// It fails before training, says `message`, and leaves nothing behind.
  void expect_refusal(const Outcome& outcome, const std::string& message, int status = 1) const {
    EXPECT_EQ(outcome.status, status) << outcome.err;
    EXPECT_NE(outcome.err.find(message), std::string::npos) << outcome.err;
    EXPECT_EQ(outcome.err.find("Training"), std::string::npos) << outcome.err;
    EXPECT_EQ(outcome.out, "");
    EXPECT_EQ(scratch.names(), Names{"data"});
  }

  std::string file(const std::string& name) const { return contents_of(scratch.path(name)); }
  std::string model_in(const std::string& folder) const {
    return file(folder + "/model.safetensors");
  }

  Scratch scratch;

 private:
  void write_images(const std::string& split, uint32_t count) const {
    std::mt19937 random(count);
    std::string pixels, labels;
    for (uint32_t i = 0; i < count; ++i) {
      const uint32_t label = 2 * (i % 3) + 1;
      labels += static_cast<char>(label);
      for (uint32_t at = 0; at < 64; ++at) {
        pixels += static_cast<char>(random() % 64 + (at / 8 == label ? 190 : 0));
      }
    }
    scratch.write_gzipped("data/" + split + "-images-idx3-ubyte.gz",
                          idx_file({count, 8, 8}, pixels));
    scratch.write("data/" + split + "-labels-idx1-ubyte", idx_file({count}, labels));
  }
};

}  // namespace ferry::testing
