// Choosing and remembering kernels on CUDA, seen through `ferry bench` and a driver that runs PTX.

#include "machine.hpp"

namespace ferry::core {
namespace {

namespace fs = std::filesystem;
using testing::StartsWith;

class BenchOnCuda : public Machine {
 protected:
  BenchOnCuda() { install_driver("ptx=runs"); }

  Outcome bench(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {"bench", "--conv", "--engine=gpu"});
    return run_command(arguments);
  }

  void use_cudnn(int major, const std::string& settings) {
    const std::string folder = "cudnn" + std::to_string(major);
    install_cudnn(major, settings, folder);
    variables["FERRY_CUDNN_DIR"] = root / folder;
  }
};

TEST_F(BenchOnCuda, TwoCudnnsDifferOnlyWhenTheyAreAskedFor) {
  const std::string shape = "g1ic3id5oc17od5kd3pd1n\"3d_tail_conv:1st\"";
  const auto expect_pass = [&](const std::string& impl, const std::string& winner) {
    const Outcome outcome = bench({"--cfg=f16", "--impl=" + impl, shape});
    EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
    EXPECT_THAT(outcome.out, AllOf(StartsWith("0:PASSED"), HasSubstr("--impl=" + winner)));
  };
  expect_pass("", "ferry:");
  EXPECT_THAT(bench({"--impl=cudnn", shape}).out,
              AllOf(StartsWith("0:UNIMPLEMENTED"), HasSubstr("libcudnn")));

  use_cudnn(7, "cudart=10020");
  expect_pass("cudnn", "cudnn-7.6.5:");
  expect_pass("", "ferry:");

  use_cudnn(8, "fault=refuses_3d");
  const Outcome refused = bench({"--cfg=f16", "--impl=cudnn", shape});
  EXPECT_EQ(refused.exit_code, 1);
  EXPECT_THAT(refused.out,
              AllOf(StartsWith("0:UNIMPLEMENTED (cudnn-8.9.7:"), HasSubstr("unimplemented:1 ")));
  expect_pass("", "ferry:");
  expect_pass("cudnn,ferry", "ferry:");
}

TEST_F(BenchOnCuda, AWrongCudnnFailsTheCheckAndNeverWins) {
  use_cudnn(9, "fault=wrong_in_3d");
  const Outcome checked = bench({"--impl=cudnn", "ic2id3oc2kd2"});
  EXPECT_EQ(checked.exit_code, 1);
  EXPECT_THAT(checked.out, StartsWith("0:FAILED (errors:1 total:32) "));
  EXPECT_THAT(checked.err, HasSubstr("element [1, 1, 1, 1, 1] is"));

  const Outcome timed = bench({"--mode=F", "ic2id3oc2kd2"});
  EXPECT_THAT(timed.out, StartsWith("perf,gpu,ferry:"));
  EXPECT_THAT(timed.err, HasSubstr("it gave a wrong answer"));
}

TEST_F(BenchOnCuda, ASecondProcessTunesAndCompilesNothingUnlessTheCacheIsUnsound) {
  variables["FERRY_LOG"] = "select";
  const auto log = [&] {
    const Outcome outcome = bench({"--mode=F", "--dir=FWD_B,BWD_D", "ic2iw5oc3kw2"});
    EXPECT_THAT(outcome.out, HasSubstr("tests:2 passed:2 ")) << outcome.err;
    return outcome.err;
  };
  const auto starts_afresh = AllOf(HasSubstr("compiling"), HasSubstr(", tuned"));
  EXPECT_THAT(log(), starts_afresh);
  EXPECT_THAT(log(), AllOf(Not(HasSubstr("compiling")), Not(HasSubstr(", tuned"))));

  const std::function<void(std::string&)> damages[] = {
      [](std::string& bytes) { bytes.resize(bytes.size() / 2); },
      [](std::string& bytes) { bytes[bytes.size() - 5] ^= 1; }};
  for (const auto& damage : damages) {
    for (const auto& entry : fs::recursive_directory_iterator(root / "cache")) {
      if (entry.is_regular_file() && entry.file_size() > 5) edit(entry.path(), damage);
    }
    EXPECT_THAT(log(), starts_afresh);
  }
  install_driver("ptx=runs version=12080");
  EXPECT_THAT(log(), starts_afresh);
  variables["FERRY_CACHE_DIR"] = root / "first/libcuda.so.1/unwritable";
  EXPECT_THAT(log(), starts_afresh);
}

}  // namespace
}  // namespace ferry::core
