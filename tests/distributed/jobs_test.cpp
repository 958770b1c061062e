// Jobs of the program in tests/ranks, seen from outside.

#include <fmt/format.h>
#include <sched.h>

#include "cluster.hpp"

namespace ferry::core {
namespace {

const std::string transfers_only = "--gtest_filter=Transfers.*";

TEST_F(Cluster, TwoAndThreeRanksPassTheirTests) {
  for (const int ranks : {2, 3}) EXPECT_TRUE(succeeded(mpirun(ranks, {ranks_tests})));
}

TEST_F(Cluster, OpenClDevicesOfDifferentSizesGoThroughTheHostAndKeepTheSameBits) {
  variables.erase("OCL_ICD_VENDORS");
  variables.erase("FERRY_LIBRARY_PATH");
  if (const auto opencl = status_of("opencl"); !opencl.functional) GTEST_SKIP() << opencl.reason;
  variables["FERRY_DEVICE"] = "opencl";
  const char* script =
      "POCL_MAX_PTHREAD_COUNT=$((1 + 6 * PMIX_RANK)) exec \"$0\" "
      "'--gtest_filter=Transfers.APlanExchanges*:Unison.Clipping*'";
  EXPECT_TRUE(succeeded(mpirun(2, {"sh", "-c", script, ranks_tests})));
}

TEST_F(Cluster, RanksShareTheCores) {
  cpu_set_t cores;
  ASSERT_EQ(sched_getaffinity(0, sizeof cores, &cores), 0);
  const auto expect_threads = [&](int ranks, const Words& words, int threads) {
    EXPECT_THAT(mpirun(ranks, words).out,
                HasSubstr(fmt::format("rank 0: cpu, {} threads, MPI", threads)));
  };
  variables["OMP_NUM_THREADS"] = "5";
  expect_threads(2, {ranks_tests, "report"}, 5);

  const Words report = {"env", "-u", "OMP_NUM_THREADS", ranks_tests, "report"};
  expect_threads(1, report, CPU_COUNT(&cores));
  expect_threads(2, report, std::max(1, CPU_COUNT(&cores) / 2));
  variables["OMPI_MCA_hwloc_base_binding_policy"] = "hwthread";
  expect_threads(1, report, 1);
}

TEST_F(Cluster, OpenMpi5AndScriptsHideTheBinding) {
  cpu_set_t cores;
  ASSERT_EQ(sched_getaffinity(0, sizeof cores, &cores), 0);
  const auto expect_threads = [&](Words options, const std::string& last_line, int threads) {
    // Version 5 sets neither.
    options.insert(options.end(), {"sh", "-c",
                                   "unset OMP_NUM_THREADS OMPI_MCA_orte_bound_at_launch "
                                   "OMPI_MCA_hwloc_base_binding_policy; " +
                                       last_line,
                                   ranks_tests});
    EXPECT_THAT(mpirun(1, options).out, HasSubstr(fmt::format("cpu, {} threads", threads)));
  };
  expect_threads({}, "exec \"$0\" report", CPU_COUNT(&cores));
  expect_threads({}, "\"$0\" report; true", CPU_COUNT(&cores));
  expect_threads({"--bind-to", "hwthread"}, "exec \"$0\" report", 1);
}

TEST_F(Cluster, RanksWithGpusOfTheirOwnUseNccl) {
  install_driver("ptx=runs devices=2");
  install("nccl", "first/libnccl.so.2", "");
  EXPECT_THAT(mpirun(2, {ranks_tests, "report"}).out,
              AllOf(HasSubstr("rank 0: cuda:0, 1 threads, NCCL"),
                    HasSubstr("rank 1: cuda:1, 1 threads, NCCL")));
  EXPECT_TRUE(succeeded(mpirun(2, {ranks_tests, transfers_only})));
}

TEST_F(Cluster, ARankTakesTheOnlyGpuThatItIsShown) {
  install_driver("ptx=runs");
  install("nccl", "first/libnccl.so.2", "");
  const Outcome outcome =
      mpirun(2, {"sh", "-c", "CUDA_VISIBLE_DEVICES=$PMIX_RANK exec \"$0\" report", ranks_tests});
  EXPECT_THAT(outcome.out, HasSubstr("rank 1: cuda:0, 1 threads, NCCL"));
}

TEST_F(Cluster, RanksThatShareAGpuGoThroughTheHost) {
  install_driver("ptx=runs devices=2");
  install("nccl", "first/libnccl.so.2", "");
  const Outcome report = mpirun(3, {ranks_tests, "report"});
  EXPECT_THAT(report.out, HasSubstr("rank 2: cuda:0, 1 threads, MPI through host memory"));
  EXPECT_THAT(report.err, Not(HasSubstr("nccl")));
  const std::string cuda_aware = "LD_PRELOAD=" + install("mpi", "mpi.so", "");
  EXPECT_TRUE(succeeded(mpirun(3, {"env", cuda_aware, ranks_tests, transfers_only})));
}

TEST_F(Cluster, WithoutNcclOneRankSaysSo) {
  install_driver("ptx=runs devices=2");
  const Outcome outcome = mpirun(2, {ranks_tests, "report"});
  EXPECT_THAT(outcome.out, HasSubstr("rank 1: cuda:1, 1 threads, MPI through host memory"));
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("rank 0 cannot use: NCCL (libnccl.so.2) was not found"),
                                 Not(HasSubstr("rank 1"))));
}

TEST_F(Cluster, NcclAndDriversThatCannotCaptureWork) {
  install_driver("ptx=runs devices=2 version=11020");
  install("nccl", "first/libnccl.so.2", "cuda=11000");
  EXPECT_THAT(mpirun(2, {ranks_tests, "report"}).out, HasSubstr("NCCL"));
  EXPECT_TRUE(succeeded(mpirun(2, {ranks_tests, "--gtest_filter=Transfers.APlan*"})));
}

TEST_F(Cluster, MixedGpusKeepTheSameBits) {
  install("cuda", "0/libcuda.so.1", "ptx=runs sm=75");
  install("cuda", "1/libcuda.so.1", "ptx=runs sm=80");
  const std::string script =
      fmt::format("FERRY_LIBRARY_PATH={}/$PMIX_RANK exec \"$0\" round", root.string());
  const Outcome outcome = mpirun(2, {"sh", "-c", script, ranks_tests});
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("rank 0 has -3,"), HasSubstr("rank 1 has -3,")))
      << outcome.err;
}

TEST_F(Machine, EachNodeRemembersItsOwnProbes) {
  install_driver();
  const auto device_on = [&](const std::string& node) {
    install("host", "host.so", "name=" + node);
    // The preloaded file is among those that must not change.
    std::filesystem::last_write_time(root / "host.so", {});
    return run_command({"LD_PRELOAD=" + (root / "host.so").string(), ranks_tests, "report"},
                       "/usr/bin/env")
        .out;
  };
  const auto remembers = [&](const std::string& node) {
    // No child could answer in this time.
    variables["FERRY_PROBE_TIMEOUT"] = "0.0001";
    const bool has_gpu = device_on(node).find("cuda:0") != std::string::npos;
    variables.erase("FERRY_PROBE_TIMEOUT");
    return has_gpu;
  };
  EXPECT_THAT(device_on("a"), HasSubstr("cuda:0"));
  EXPECT_FALSE(remembers("b"));
  EXPECT_THAT(device_on("b"), HasSubstr("cuda:0"));
  EXPECT_TRUE(remembers("a"));
  EXPECT_TRUE(remembers("b"));
}

TEST_F(Cluster, TimeGivesOneResultForAllRanks) {
  const std::string ferry = FERRY_BUILD_DIR "/bin/ferry";
  const Outcome outcome =
      mpirun(2, {ferry, "time", "convnet-train", "--batch", "2", "--device", "cpu"});
  EXPECT_TRUE(succeeded(outcome));
  EXPECT_EQ(std::count(outcome.out.begin(), outcome.out.end(), '\n'), 1) << outcome.out;
  EXPECT_THAT(outcome.out, HasSubstr("spread_ms"));
}

TEST_F(Cluster, DoctorShowsBothExtensions) {
  install_driver();
  const std::string nccl = install("nccl", "first/libnccl.so.2", "");
  const Outcome outcome = run_command({"doctor", "--require", "mpi,nccl"});
  EXPECT_TRUE(succeeded(outcome));
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("works: 2.21.5 at " + nccl),
                                 testing::ContainsRegex("mpi +works: .*MPI.* at /.*libmpi")));
}

TEST_F(Machine, ABrokenNcclIsRejectedWithItsReason) {
  EXPECT_THAT(status_of("nccl").reason, HasSubstr("libnccl.so.2) was not found"));
  install("nccl", "first/libnccl.so.2", "");
  EXPECT_THAT(status_of("nccl").reason, HasSubstr("CUDA does not work"));
  install_driver();
  const std::pair<const char*, const char*> cases[] = {{"version=2804", "NCCL 2.8.4 is too old"},
                                                       {"fault=wrong", "a wrong sum"},
                                                       {"fault=abort", "first allreduce"}};
  for (const auto& [settings, reason] : cases) {
    install("nccl", "first/libnccl.so.2", settings);
    EXPECT_THAT(status_of("nccl").reason, HasSubstr(reason));
  }
  remove_symbol(install("nccl", "first/libnccl.so.2", ""), "ncclBroadcast");
  EXPECT_THAT(status_of("nccl").reason, HasSubstr("ncclBroadcast"));
}

}  // namespace
}  // namespace ferry::core
