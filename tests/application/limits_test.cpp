#include <ferry/ferry.h>
#include <gmock/gmock.h>
#include <sys/resource.h>

#include <cmath>
#include <thread>

#include "cli/command.hpp"
#include "platform/limits/cgroups.hpp"
#include "platform/threads/crowding.hpp"
#include "support/model_checks.hpp"
#include "support/processes.hpp"

namespace ferry::testing {
namespace {

using Files = std::map<std::string, std::string>;

constexpr const char* version_2_mount =
    "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

TEST(ControlGroups, TheTightestLimitsHoldWhereverTheyAre) {
  const struct {
    const char* name;
    Files files;
    double cores;
    int64_t bytes, used;
  } cases[] = {
      {"nothing", {}, INFINITY, INT64_MAX, 0},
      {"version 2 without limits",
       {{"proc/self/cgroup", "0::/\n"},
        {"proc/self/mountinfo", version_2_mount},
        {"sys/fs/cgroup/cpu.max", "max 100000\n"},
        {"sys/fs/cgroup/memory.max", "max\n"}},
       INFINITY,
       INT64_MAX,
       0},
      {"version 2 without /proc",
       {{"sys/fs/cgroup/cpu.max", "50000 100000\n"},
        {"sys/fs/cgroup/memory.max", "1000\n"},
        {"sys/fs/cgroup/memory.swap.max", "0\n"}},
       0.5,
       1000,
       0},
      {"version 2, nested, where a sibling fills the parent",
       {{"proc/self/cgroup", "0::/pod/a:b\n"},
        {"proc/self/mountinfo", version_2_mount},
        {"sys/fs/cgroup/pod/cpu.max", "150000 100000\n"},
        {"sys/fs/cgroup/pod/memory.max", "2000\n"},
        {"sys/fs/cgroup/pod/memory.swap.max", "0\n"},
        {"sys/fs/cgroup/pod/memory.stat", "anon 1500\nfile 400\nshmem 100\n"},
        {"sys/fs/cgroup/pod/a:b/cpu.max", "400000 100000\n"},
        {"sys/fs/cgroup/pod/a:b/memory.max", "1000\n"},
        {"sys/fs/cgroup/pod/other/cpu.max", "1000 100000\n"}},
       1.5,
       2000,
       1600},
      {"version 2 with swap, mounted elsewhere",
       {{"proc/self/cgroup", "0::/job\n"},
        {"proc/self/mountinfo", "30 22 0:26 / /my\\040groups rw - cgroup2 none rw\n"},
        {"my groups/job/memory.max", "1000\n"},
        {"my groups/job/memory.swap.max", "50\n"},
        {"my groups/job/memory.swap.current", "20\n"}},
       INFINITY,
       1030,
       0},
      {"version 1 in a container that knows the host's name for it",
       {{"proc/self/cgroup",
         "5:cpuset:/x\n4:memory:/docker/c/in\n3:cpu,cpuacct:/docker/c/in\n0::/\n"},
        {"proc/self/mountinfo",
         "31 22 0:27 /docker/c /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
         "32 22 0:28 /docker/c /sys/fs/cgroup/memory ro master:9 - cgroup cgroup rw,memory\n"},
        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n"},
        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
        {"sys/fs/cgroup/cpu,cpuacct/in/cpu.cfs_quota_us", "100000\n"},
        {"sys/fs/cgroup/cpu,cpuacct/in/cpu.cfs_period_us", "50000\n"},
        {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"},
        {"sys/fs/cgroup/memory/memory.stat",
         "rss 1\nhierarchical_memory_limit 3000\nhierarchical_memsw_limit 3000\ntotal_rss 700\n"}},
       2,
       3000,
       700},
      {"nonsense",
       {{"proc/self/cgroup", "what\n"},
        {"proc/self/mountinfo", "1 2\n"},
        {"sys/fs/cgroup/cpu.max", "5 0\n"},
        {"sys/fs/cgroup/memory.max", "lots\n"}},
       INFINITY,
       INT64_MAX,
       0},
  };
  for (const auto& [name, files, cores, bytes, used] : cases) {
    SCOPED_TRACE(name);
    const Scratch root;
    for (const auto& [path, text] : files) root.write(path, text);
    const core::ControlGroups groups(root.folder());
    EXPECT_EQ(groups.cpu_quota(), cores);
    std::vector<core::MemoryLimit> limits = groups.memory_limits(100);
    limits.emplace_back();
    const core::MemoryLimit tightest = std::ranges::min(limits, {}, &core::MemoryLimit::room);
    EXPECT_EQ(tightest.bytes, bytes);
    EXPECT_EQ(tightest.used, used);
  }
}

TEST(Crowding, WaitingThreadsSleepWhileOthersWantTheCores) {
  if (contents_of("/proc/self/schedstat").empty()) GTEST_SKIP() << "The kernel counts no waits.";
  in_child([] {
    unsetenv("OMP_WAIT_POLICY");
    set_threads(2);
    cpu_set_t one = {};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    const Tensor x = rand({1 << 18});
    const auto expected = sum(x).item<float>();
    // The child's alarm ends this if the crowding goes unseen.
    while (!core::is_crowded()) ASSERT_EQ(sum(x).item<float>(), expected);
    EXPECT_EQ(sum(x).item<float>(), expected);
    while (core::is_crowded()) usleep(10000);
  });
}

class AddressSpace : public Command {
 protected:
  void SetUp() override {
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "The sanitizer needs terabytes of address space.";
#endif
  }

  /// Runs `program` in a child that may take only that many more megabytes.
  static void with_only(int64_t megabytes, const std::function<void()>& program) {
    in_child([&] {
      set_threads(1);
      const auto bytes = static_cast<rlim_t>(
          1024 * core::labelled_number("/proc/self/status", "VmSize:") + (megabytes << 20));
      const rlimit limit = {bytes, bytes};
      ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
      program();
    });
  }

  static ::testing::AssertionResult runs_out(const std::function<void()>& action) {
    return fails_with<OutOfMemoryError>(action, {"ulimit -v"});
  }

  std::string large_table() const {
    std::string text = "a,b,y\n";
    for (int row = 0; row < 1 << 22; ++row) text += "1,2,0\n";
    return scratch.write("large.csv", text);
  }
};

TEST_F(AddressSpace, EveryKindOfAllocationNamesTheLimit) {
  const std::string table = large_table(), array = scratch.path("large.npy");
  write_npy(array, zeros({1}, DType::u8));
  std::filesystem::resize_file(array, int64_t{1} << 31);
  struct Endless {
    int64_t num_obs() const { return int64_t{1} << 32; }
    Batch get_obs(int64_t /*i*/) const { return {zeros({1})}; }
  };
  with_only(64, [&] {
    EXPECT_TRUE(runs_out([] { rand({1 << 29}); }));
    EXPECT_TRUE(
        runs_out([] { compile([](const Tensor& x) { return x + rand({1 << 29}); })(ones({})); }));
    EXPECT_TRUE(runs_out([&] { map_npy(array); }));
    EXPECT_TRUE(runs_out([&] { open_data(table, {.label = "y"}); }));
    EXPECT_TRUE(runs_out([] { DataLoader(Endless()).begin(); }));
    ferry_model* model = nullptr;
    EXPECT_EQ(ferry_model_load(array.c_str(), "cpu", &model), FERRY_MEMORY_ERROR);
    EXPECT_THAT(ferry_error_message(), HasSubstr("ulimit -v"));
    EXPECT_EQ(sum(ones({3})).item<float>(), 3);
  });
}

TEST_F(AddressSpace, ATeamThatCannotStartIsAnErrorAndALoaderMakesDo) {
  with_only(64, [] {
    const Tensor x = rand({1 << 18});
    set_threads(4096);
    EXPECT_TRUE(fails_with<OutOfMemoryError>([&] { sum(x); }, {"start a thread", "ulimit -v"}));
    set_threads(1);
    int64_t total = 0;
    for (const Batch& batch : DataLoader(Dataset(arange(100)), {.parallel = true, .threads = 50})) {
      total += batch.x.item<int64_t>();
    }
    EXPECT_EQ(total, 4950);
  });
}

TEST_F(AddressSpace, ThePoolsCacheGivesWayToAFile) {
  const std::string array = scratch.path("a.npy");
  write_npy(array, zeros({40 << 20}, DType::u8));
  with_only(120, [&] {
    rand({18 << 20});
    EXPECT_EQ(read_npy(array).elements(), 40 << 20);
  });
}

TEST_F(AddressSpace, TheCommandNamesTheLimit) {
  const Outcome outcome = ferry("time convnet-train --device cpu --batch 1000000",
                                "ulimit -v 1000000; OMP_NUM_THREADS=2");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("(ulimit -v) is 1.0 GB"));
}

}  // namespace
}  // namespace ferry::testing
