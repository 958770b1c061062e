// The GPU backends: on the fake CUDA driver, and on whatever real drivers the machine has.

#include <mutex>
#include <numeric>
#include <thread>
#include <utility>

#include "backends/gpu/language/kernel.hpp"
#include "ferry/error.hpp"
#include "machine.hpp"
#include "platform/shared_library.hpp"

namespace ferry::core {
namespace {

using Program = std::shared_ptr<const GpuProgram>;

KernelSource adding_kernel(const GpuBackend& device) {
  if (device.target().language == KernelLanguage::spirv) {
    gpu::Kernel kernel(device.target(), {.name = "add_scalar", .block_threads = 1, .buffers = 1});
    const gpu::Value addend = kernel.argument(convert(gpu::Value(0), gpu::Type::i64));
    gpu::store({{0}, 0, 8}, {gpu::load({{0}, 0, 8}, gpu::Type::i64, 1)[0] + addend});
    return kernel.source();
  }
  constexpr const char* ptx = R"(
    .version 6.0
    .target sm_50
    .address_size 64
    .visible .entry add_scalar(.param .u64 buffer, .param .u64 scalar) {
      .reg .u64 %address, %addend;
      ld.param.u64 %address, [buffer];
      ld.param.u64 %addend, [scalar];
      red.add.u64 [%address], %addend;
    })";
  constexpr const char* opencl_c = R"(
    kernel void add_scalar(global char* buffer, ulong offset, long scalar) {
      *(global long*)(buffer + offset) += scalar;
    })";
  return {"add_scalar", device.kind() == DeviceKind::cuda ? ptx : opencl_c, 1};
}

/// A number on a device, away from the start of its buffer.
struct Counter {
  explicit Counter(Backend& on) : device(on), memory(on.pool().allocate(128)) {
    const int64_t zero = 0;
    device.upload(buffer, &zero, sizeof zero);
  }
  void add(const Program& program, int64_t addend) const {
    program->launch(1, {&buffer, 1}, {&addend, 1});
  }
  int64_t value() const {
    int64_t number = -1;
    device.download(&number, buffer, sizeof number);
    return number;
  }

  Backend& device;
  Memory memory;
  Buffer buffer{memory.get(), 64};
};

int count_of(const char* what) {
  return SharedLibrary("libcuda.so.1").symbol<int(const char*)>("fake_count")(what);
}

class Devices : public Machine, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() != "fake_cuda") return use_real(GetParam());
    install_driver();
  }

  std::string extension() const { return GetParam() == "fake_cuda" ? "cuda" : GetParam(); }

  void on_device(const std::function<void(GpuBackend&)>& program) {
    EXPECT_EQ(run([&] { program(device_of(extension())); }), "");
  }
};

TEST_P(Devices, UploadsKeepTheirBytesThoughTheSourceIsReused) {
  on_device([](GpuBackend& device) {
    for (const int64_t count : {0, 1, 100'000, 5'000'001}) {
      const int pieces = count > 100'000 ? 2 : 40;
      const int64_t bytes = count * sizeof(int32_t);
      const Memory first = device.pool().allocate(pieces * bytes);
      const Memory second = device.pool().allocate(pieces * bytes);
      std::vector<int32_t> source(count), wanted(pieces * count), got(pieces * count);
      for (int piece = 0; piece < pieces; ++piece) {
        std::iota(source.begin(), source.end(), piece * count);
        device.upload({first.get(), piece * bytes}, source.data(), bytes);
      }
      device.copy({second.get()}, {first.get()}, pieces * bytes);
      device.download(got.data(), {second.get()}, pieces * bytes);
      std::iota(wanted.begin(), wanted.end(), 0);
      EXPECT_TRUE(got == wanted) << count;
    }
  });
}

TEST_P(Devices, ALongUploadWaitsForWorkThatReadsItsBuffer) {
  on_device([](GpuBackend& device) {
    const std::vector<char> before(20 << 20, 1), after(before.size(), 2);
    const Memory buffer = device.pool().allocate(std::ssize(before));
    const Memory copy = device.pool().allocate(std::ssize(before));
    device.upload({buffer.get()}, before.data(), std::ssize(before));
    device.copy({copy.get()}, {buffer.get()}, std::ssize(before));
    device.upload({buffer.get()}, after.data(), std::ssize(after));
    std::vector<char> got(before.size());
    device.download(got.data(), {copy.get()}, std::ssize(got));
    EXPECT_TRUE(got == before);
    device.download(got.data(), {buffer.get()}, std::ssize(got));
    EXPECT_TRUE(got == after);
  });
}

TEST_P(Devices, ThreadsShareAGlobalProgramAndGraphWhichOutliveMain) {
  on_device([](GpuBackend& device) {
    static Program program;
    static std::function<void()> graph;
    program = device.build(adding_kernel(device));
    const Counter shared(device);
    graph = device.capture([shared] { shared.add(program, 1); });
    std::vector<std::jthread> threads;
    for (int thread = 1; thread <= 8; ++thread) {
      threads.emplace_back([&, thread] {
        thread_local std::function<void()> twice;
        const Counter own(device);
        twice = device.capture([own, thread] { own.add(program, 2 * thread); });
        for (int step = 0; step < 50; ++step) own.add(program, thread), twice(), graph();
        EXPECT_EQ(own.value(), 150 * thread);
      });
    }
    threads.clear();
    EXPECT_EQ(shared.value(), 400);
  });
}

TEST_P(Devices, AProgramMayGoWhileItsLaunchIsQueued) {
  on_device([](GpuBackend& device) {
    const Counter counter(device);
    counter.add(device.build(adding_kernel(device)), 5);
    EXPECT_EQ(counter.value(), 5);
  });
}

TEST_P(Devices, FailuresNameTheKernel) {
  if (GetParam() == "vulkan")
    GTEST_SKIP() << "a Vulkan driver may do anything with a faulty module";
  on_device([](GpuBackend& device) {
    testing::internal::CaptureStderr();  // PoCL counts its errors there.
    EXPECT_THAT(error_from([&] {
                  device.build({"broken", adding_kernel(device).text + "nonsense x;", 1});
                }),
                AllOf(HasSubstr("kernel broken"), HasSubstr("nonsense")));
    testing::internal::GetCapturedStderr();
    KernelSource wide = adding_kernel(device);
    wide.block_threads = 1 << 20;
    EXPECT_THAT(error_from([&] { Counter(device).add(device.build(wide), 1); }),
                HasSubstr("launch the kernel add_scalar"));
  });
}

TEST_P(Devices, RunningOutOfMemoryIsSurvived) {
  on_device([](GpuBackend& device) {
    EXPECT_THROW(device.pool().allocate(2 * device.memory_bytes()), OutOfMemoryError);
    EXPECT_EQ(Counter(device).value(), 0);
    device.pool().trim();
    EXPECT_EQ(Counter(device).value(), 0);
  });
}

TEST_P(Devices, AForkedChildIsToldSo) {
  on_device([](GpuBackend& device) {
    const Counter counter(device);
    Program program = device.build(adding_kernel(device));
    counter.add(program, 1);
    EXPECT_THAT(error_after_fork([&] { counter.add(std::exchange(program, {}), 1); }),
                HasSubstr("after a fork"));
    EXPECT_EQ(counter.value(), 1);
  });
}

TEST_P(Devices, CapturingRunsNothingAndLetsOtherThreadsWork) {
  on_device([](GpuBackend& device) {
    const Program program = device.build(adding_kernel(device));
    const Counter counter(device), copied(device), other(device);
    EXPECT_THROW(device.capture([] { throw Error("no"); })(), Error);
    const auto inner = device.capture([&] { counter.add(program, 1); });
    std::once_flag once;
    const auto outer = device.capture([&] {
      counter.add(program, 10);
      inner();
      device.copy(copied.buffer, counter.buffer, 8);
      std::call_once(once, [&] {
        std::thread([&] {
          other.add(device.build(adding_kernel(device)), 7);
          EXPECT_EQ(other.value(), 7);
          device.pool().allocate(1 << 20);
          device.pool().trim();
        }).join();
      });
    });
    EXPECT_EQ(counter.value(), 0);
    outer();
    outer();
    EXPECT_EQ(copied.value(), 22);
    EXPECT_EQ(other.value(), 7);
  });
}

INSTANTIATE_TEST_SUITE_P(On, Devices, testing::Values("fake_cuda", "cuda", "vulkan", "opencl"),
                         [](const auto& instance) { return instance.param; });

class Drivers : public Devices {};

TEST_P(Drivers, TheHostsOwnContextIsCurrentAfterwards) {
  const std::string file = status_of("cuda").path;
  run([&] {
    const SharedLibrary driver(file);
    void* own = nullptr;
    ASSERT_EQ(driver.symbol<int(unsigned)>("cuInit")(0), 0);
    ASSERT_EQ(driver.symbol<int(void**, unsigned, int)>("cuCtxCreate_v2")(&own, 0, 0), 0);
    GpuBackend& device = device_of("cuda");
    const Counter counter(device);
    KernelSource source = adding_kernel(device);
    source.dynamic_shared_bytes = device.target().shared_bytes;
    const Program program = device.build(source);
    device.capture([&] { counter.add(program, 3); })();
    EXPECT_NE(error_from([&] { device.build({"broken", "nonsense", 1}); }), "");
    EXPECT_EQ(counter.value(), 3);
    device.pool().allocate(1 << 20);
    device.pool().trim();
    void* current = nullptr;
    driver.symbol<int(void**)>("cuCtxPopCurrent_v2")(&current);
    EXPECT_EQ(current, own);
  });
}

INSTANTIATE_TEST_SUITE_P(On, Drivers, testing::Values("fake_cuda", "cuda"),
                         [](const auto& instance) { return instance.param; });

class Cuda : public Machine {};

TEST_F(Cuda, DevicesAreDescribedWithoutMakingContexts) {
  install_driver("devices=2 sm=86");
  run([] {
    const std::vector<Backend*> devices = extension_devices("cuda");
    ASSERT_EQ(devices.size(), 2);
    EXPECT_EQ(devices[1]->name(), "cuda:1");
    EXPECT_EQ(devices[1]->description(), "Fake GPU 1, sm_86, 1.0 GB");
    EXPECT_EQ(count_of("contexts"), 0);
    devices[1]->synchronize();
    EXPECT_EQ(count_of("contexts"), 1);
  });
}

TEST_F(Cuda, HopperNeedsADriverThatOverlapsLaunches) {
  install_driver("sm=90 version=12020");
  run([] { EXPECT_FALSE(device_of("cuda").target().has_tma); });
  install_driver("sm=90");
  variables["FERRY_DISABLE"] = "hopper";
  run([] {
    const GpuTarget& target = device_of("cuda").target();
    EXPECT_TRUE(target.has_mma);
    EXPECT_FALSE(target.has_wgmma || target.has_tma || target.has_dependent_launch);
  });
  variables.erase("FERRY_DISABLE");
  run([] {
    GpuBackend& device = device_of("cuda");
    ASSERT_TRUE(device.target().has_tma);
    KernelSource source = adding_kernel(device);
    source.starts_early = true;
    const Counter counter(device);
    const TensorMap maps[] = {{0, 0, {64, 8}, {2, 128}, {32, 8}},
                              {0, 0, {64, 8, 2}, {2, 128, 1024}, {64, 16}, {-1}, {-1}, {2}}};
    const int64_t addend = 5;
    device.build(source)->launch(1, {&counter.buffer, 1}, {&addend, 1}, maps);
    EXPECT_EQ(counter.value(), 5);
    for (const char* call : {"overlapping launches", "maps of tiles", "maps of windows"})
      EXPECT_EQ(count_of(call), 1) << call;
  });
}

TEST_F(Cuda, BatchesAreUploadedWithoutWaiting) {
  install_driver();
  run([] {
    GpuBackend& device = device_of("cuda");
    const std::vector<char> batch(400'000);
    const Memory memory = device.pool().allocate(std::ssize(batch));
    for (int i = 0; i < 16; ++i) device.upload({memory.get()}, batch.data(), std::ssize(batch));
    EXPECT_EQ(count_of("waits"), 0);
  });
}

TEST_F(Cuda, DroppedProgramsAndGraphsDoNotPileUp) {
  install_driver();
  run([] {
    GpuBackend& device = device_of("cuda");
    const Counter counter(device);
    const KernelSource source = adding_kernel(device);
    for (int i = 0; i < 500; ++i) {
      device.capture([&, program = device.build(source)] { counter.add(program, 1); })();
    }
    EXPECT_LT(count_of("modules") + count_of("graphs"), 50);
    EXPECT_EQ(counter.value(), 500);
    EXPECT_EQ(count_of("replays"), 500);
    EXPECT_EQ(count_of("modules") + count_of("graphs"), 0);
  });
}

TEST_F(Cuda, ThePoolGivesMemoryBackBeforeItGivesUp) {
  install_driver("memory=30");
  run([] {
    Pool& pool = device_of("cuda").pool();
    pool.allocate(20'000'000);
    const Memory held = pool.allocate(25'000'000);
    EXPECT_THAT(error_from([&] { pool.allocate(10'000'000); }),
                AllOf(HasSubstr("cuda:0 is out of memory"), HasSubstr("30.0 MB")));
  });
}

TEST_F(Cuda, TheDriverIsNotCalledOnceExitHasBegun) {
  install_driver();
  const std::string printed = run([] {
    static struct Late {
      ~Late() {
        std::fputs(error_from([] { device_of("cuda").synchronize(); }).c_str(), stderr);
      }
    } late;
    static Program program;
    static std::function<void()> graph;
    program = device_of("cuda").build(adding_kernel(device_of("cuda")));
    graph = device_of("cuda").capture([] {});
  });
  EXPECT_THAT(printed, testing::StartsWith("CUDA cannot be used while the process exits"));
}

}  // namespace
}  // namespace ferry::core
