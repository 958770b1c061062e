// However a rank strays, and whatever the network does, the job ends and says why.

#include "cluster.hpp"

namespace ferry::core {
namespace {

class Failures : public Cluster {
 protected:
  Failures() { variables["OMPI_MCA_odls_base_sigkill_timeout"] = "0"; }

  void install_nccl(const std::string& settings = "") {
    install_driver("ptx=runs devices=2");
    install("nccl", "first/libnccl.so.2", settings);
  }

  testing::AssertionResult ends_saying(const std::string& deed, const std::string& words,
                                       int ranks = 2) {
    return failed_saying(mpirun(ranks, {ranks_tests, deed}), words);
  }
};

TEST_F(Failures, ARankThrowsExitsOrReturns) {
  EXPECT_TRUE(ends_saying("throw", "rank 1 gives up"));
  EXPECT_TRUE(ends_saying("exit", "rank 1"));
  EXPECT_TRUE(ends_saying("return", "rank 1 has finished", 3));
}

TEST_F(Failures, ARankIsSilentThoughTheLauncherSeesNothingWrong) {
  variables["FERRY_RANK_TIMEOUT"] = "2";
  EXPECT_TRUE(ends_saying("freeze", "rank 1 has not answered for 2 s"));
}

TEST_F(Failures, RanksAreOutOfStepInMpi) {
  EXPECT_TRUE(ends_saying("other-size",
                          "rank 0 calls allreduce (sum) with f32 [] on cpu, but rank 1 calls "
                          "allreduce (sum) with f32 [3] on cpu"));
  EXPECT_TRUE(ends_saying("other-call", "rank 1 calls allreduce (mean)"));
  EXPECT_TRUE(ends_saying("other-parameter", "but rank 1 averages the gradients of"));
}

TEST_F(Failures, RanksAreOutOfStepInNccl) {
  install_nccl();
  EXPECT_TRUE(ends_saying("fewer-steps", "rank 1 has finished"));
  EXPECT_TRUE(ends_saying("other-size", "rank 1 calls allreduce (sum) with f32 [3] on cuda"));
  EXPECT_TRUE(ends_saying("other-device", "rank 1 first uses its cpu"));
}

TEST_F(Failures, ARankNeverJoins) {
  variables["FERRY_STALL_TIMEOUT"] = "1";
  const char* script = "[ $PMIX_RANK = 1 ] && exec sleep 600; exec \"$0\" report";
  EXPECT_TRUE(failed_saying(mpirun(2, {"sh", "-c", script, ranks_tests}),
                            "waited for the others to join the job for 1 s"));
}

TEST_F(Failures, ABusyRankIsWaitedForButAStalledExchangeIsNot) {
  variables["FERRY_STALL_TIMEOUT"] = "4";
  const Outcome outcome = mpirun(2, {ranks_tests, "dawdle"});
  EXPECT_TRUE(succeeded(outcome));
  EXPECT_THAT(outcome.err, HasSubstr("still waiting for a rank that is busy"));

  const std::string preload = "LD_PRELOAD=" + install("mpi", "mpi.so", "fault=stall");
  EXPECT_TRUE(failed_saying(mpirun(2, {"env", preload, ranks_tests, "broadcast"}),
                            "an exchange over MPI has stalled for 4 s"));
}

TEST_F(Failures, NcclsNetworkFailsUnderAWait) {
  install_nccl("fault=lost_peer after=1");
  EXPECT_TRUE(ends_saying("exchange", "an exchange over NCCL failed: another rank has ended"));
  install_nccl("fault=stall after=1");
  EXPECT_TRUE(ends_saying("exchange-impatiently", "stalled for 2 s"));
  install_nccl("fault=refuse after=1");
  EXPECT_TRUE(ends_saying("exchange", "an exchange over NCCL failed: ncclAllReduce failed"));
}

TEST_F(Failures, NcclCannotConnect) {
  install_nccl("fault=no_network");
  EXPECT_TRUE(ends_saying("report", "FERRY_DISABLE=nccl"));
  install_nccl("fault=lost_peer");
  EXPECT_TRUE(ends_saying("report", "NCCL cannot connect the ranks: another rank has ended"));
  install_nccl("fault=firewall");
  EXPECT_TRUE(ends_saying("exchange-impatiently", "NCCL cannot connect the ranks: it has stalled"));
}

TEST_F(Failures, SlurmHidesEachRanksGpuFromTheOthers) {
  install_driver("ptx=runs");
  install("nccl", "first/libnccl.so.2", "fault=refuse");
  const char* script = "CUDA_VISIBLE_DEVICES=$PMIX_RANK exec \"$0\" report";
  EXPECT_TRUE(failed_saying(mpirun(2, {"sh", "-c", script, ranks_tests}),
                            "ask for --gpus-per-node or add --gpu-bind=none"));
}

}  // namespace
}  // namespace ferry::core
