#pragma once

#include "extensions/machine.hpp"
#include "platform/stopwatch.hpp"

namespace ferry::core {

using Words = std::vector<std::string>;

inline const std::string ranks_tests = FERRY_BUILD_DIR "/tests/ranks_tests";

/// A machine on which the real mpirun starts jobs.
class Cluster : public Machine {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(FERRY_BUILD_DIR "/lib/ferry/mpi.so")) {
      GTEST_SKIP() << "this build has no mpi extension";
    }
    variables.insert({{"OMPI_ALLOW_RUN_AS_ROOT", "1"},
                      {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
                      {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
                      // Keeping off the network also saves each job a search for its hardware.
                      {"OMPI_MCA_pml", "ob1"},
                      {"OMPI_MCA_btl", "self,vader"},
                      {"OMPI_MCA_oob_tcp_if_include", "lo"},
                      {"OMP_NUM_THREADS", "1"},
                      {"OMP_WAIT_POLICY", "passive"}});
  }

  /// The words are mpirun's other options, then the program and its arguments.
  Outcome mpirun(int ranks, Words words) {
    words.insert(words.begin(), {"--timeout", "240", "-n", std::to_string(ranks)});
    return run_command(words, FERRY_MPIRUN);
  }
};

inline testing::AssertionResult succeeded(const Outcome& outcome) {
  if (outcome.exit_code == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "exit code " << outcome.exit_code << "\n"
                                     << outcome.out << outcome.err;
}

/// Did it fail by itself, and not by mpirun's time limit, and say so?
inline testing::AssertionResult failed_saying(const Outcome& outcome, const std::string& words) {
  if (outcome.exit_code != 0 && outcome.err.find(words) != std::string::npos &&
      outcome.err.find("time limit") == std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "exit code " << outcome.exit_code << "\n" << outcome.err;
}

}  // namespace ferry::core
