// Vulkan's real loader, on drivers that are broken or that stand for other kinds of GPU.

#include <fmt/format.h>

#include <fstream>
#include <numeric>

#include "backends/gpu/language/kernel.hpp"
#include "ferry/ferry.hpp"
#include "machine.hpp"
#include "platform/shared_library.hpp"
#include "plugins/discovery.hpp"

namespace ferry::core {
namespace {

namespace fs = std::filesystem;
using Tensors = std::vector<Tensor>;

class Vulkan : public Machine {
 protected:
  void SetUp() override {
    const std::vector<std::string> loaders = find_libraries("libvulkan.so.1");
    const std::vector<std::string> lavapipes = find_libraries("libvulkan_lvp.so");
    if (!fs::exists(FERRY_BUILD_DIR "/tests/fakes/vulkan.so") || loaders.empty() ||
        lavapipes.empty())
      GTEST_SKIP() << "this needs Vulkan's headers, its loader and lavapipe";
    lavapipe = lavapipes[0];
    fs::create_directories(loader.parent_path());
    fs::create_directories(root / "drivers");
    fs::create_symlink(loaders[0], loader);
  }

  std::string write_manifest(const std::string& name, const std::string& library) {
    const fs::path file = root / "drivers" / (name + ".json");
    std::ofstream(file) << R"({"file_format_version": "1.0.0", "ICD": {"api_version": "1.3.0", )"
                        << R"("library_path": ")" << library << "\"}}";
    return file;
  }

  /// Returns its manifest.
  std::string install_gpu(const std::string& settings, const std::string& name = "gpu") {
    driver = install("vulkan", name + ".so", settings + " real=" + lavapipe);
    return write_manifest(name, "../" + name + ".so");
  }

  void expect_rejected(const std::string& manifest, const std::string& cause) {
    const ExtensionStatus status = status_of("vulkan");
    EXPECT_FALSE(status.functional) << cause;
    EXPECT_THAT(status.reason, AllOf(HasSubstr(manifest), HasSubstr(cause)));
  }

  /// How many of a kind of call the driver that was installed last gets from `action`.
  int count_of(const char* what, const std::function<void()>& action) const {
    const auto count = SharedLibrary(driver).symbol<int(const char*)>("fake_count");
    const int before = count(what);
    action();
    return count(what) - before;
  }

  const fs::path loader = root / "first/libvulkan.so.1";
  std::string lavapipe, driver;
};

/// Each block adds its number plus the blocks' count to its own element.
std::shared_ptr<const GpuProgram> numbering_program(GpuBackend& device) {
  const gpu::Kernel kernel(device.target(), {.name = "number", .block_threads = 1, .buffers = 1});
  const gpu::Place own{{0}, gpu::block_index(), 4};
  gpu::store(own, {gpu::load(own, gpu::Type::i32, 1)[0] + gpu::block_index() * 2 +
                   gpu::block_index_from_end() + 1});
  return device.build(kernel.source());
}

struct Numbers {
  Numbers(Backend& on, size_t count)
      : device(on), count(count), memory(on.pool().allocate(bytes())) {
    device.upload(buffer, std::vector<int32_t>(count).data(), bytes());
  }
  int64_t bytes() const { return static_cast<int64_t>(count * sizeof(int32_t)); }
  std::vector<int32_t> values() const {
    std::vector<int32_t> all(count);
    device.download(all.data(), buffer, bytes());
    return all;
  }

  Backend& device;
  size_t count;
  Memory memory;
  Buffer buffer{memory.get()};
};

TEST_F(Vulkan, WhatIsMissingIsNamed) {
  EXPECT_THAT(status_of("vulkan").fix, HasSubstr("mesa-vulkan-drivers"));
  expect_rejected(write_manifest("gpu", "libgone.so"), "libgone.so");
  std::ofstream(root / "drivers/gpu.json") << "<html>";
  expect_rejected(root / "drivers/gpu.json", "not JSON");
  install_gpu("");
  EXPECT_TRUE(status_of("vulkan").functional);
  fs::remove(loader);
  const Outcome doctor = run_command({"doctor", "--require", "vulkan"});
  EXPECT_EQ(doctor.exit_code, 1);
  EXPECT_THAT(doctor.out,
              AllOf(HasSubstr("libvulkan.so.1, was not found"), HasSubstr("libvulkan1")));
}

TEST_F(Vulkan, BrokenDriversAreSurvivedAndExplained) {
  for (const auto& [settings, cause] : std::initializer_list<std::pair<const char*, const char*>>{
           {"devices=0", "sees no device"},
           {"minor=2", "Fake integrated GPU has Vulkan 1.2, and ferry needs 1.3"},
           {"lacks=shaderInt64", "Fake integrated GPU lacks shaderInt64"},
           {"fault=abort", "crashed (Aborted) while listing its devices"},
           {"fault=exit", "exit code 7"},
           {"fault=wrong", "wrong answer"}}) {
    expect_rejected(install_gpu(settings), cause);
  }
  variables["FERRY_PROBE_TIMEOUT"] = "1";
  expect_rejected(install_gpu("fault=hang"), "hung");
}

TEST_F(Vulkan, ABrokenDriverCostsOnlyItsOwnDevices) {
  install_gpu("fault=abort type=discrete", "broken");
  install_gpu("");
  run([&] {
    ASSERT_EQ(extension_devices("vulkan").size(), 1);
    EXPECT_THAT(extension_status("vulkan").others.at(0).verdict, HasSubstr("crashed"));
    EXPECT_FALSE(is_loaded("broken.so"));
    EXPECT_EQ(std::getenv("VK_DRIVER_FILES"), variables["VK_DRIVER_FILES"]);
    EXPECT_EQ(std::getenv("VK_ICD_FILENAMES"), nullptr);
  });
}

TEST_F(Vulkan, AutoTakesCudaThenADiscreteGpuThenAnIntegratedOneAndNeverACpu) {
  write_manifest("a-cpu", lavapipe);
  EXPECT_TRUE(status_of("vulkan").functional);
  run([] {
    EXPECT_EQ(default_device(), Device());
    EXPECT_FALSE(is_loaded("libvulkan"));
    EXPECT_THAT(Device("vulkan").description(), HasSubstr("llvmpipe"));
  });
  install_gpu("type=integrated", "b-integrated");
  run([] { EXPECT_THAT(default_device().description(), HasSubstr("integrated")); });
  install_gpu("type=discrete", "c-discrete");
  run([&] {
    EXPECT_EQ(default_device().name(), "vulkan:0");
    EXPECT_THAT(default_device().description(), HasSubstr("discrete"));
    EXPECT_THAT(Device("vulkan:2").description(), HasSubstr("llvmpipe"));
    EXPECT_EQ(SharedLibrary(driver).symbol<int(const char*)>("fake_count")("devices"), 0);
  });
  install_driver();
  run([] { EXPECT_EQ(default_device().name(), "cuda:0"); });
}

TEST_F(Vulkan, OnlyADiscreteGpuStagesItsData) {
  for (const bool is_discrete : {false, true}) {
    install_gpu(is_discrete ? "type=discrete" : "type=integrated");
    run([&] {
      GpuBackend& device = device_of("vulkan");
      std::vector<int32_t> given(5'000'001), found(given.size());
      std::iota(given.begin(), given.end(), 0);
      const Numbers numbers(device, given.size());
      const int copies = count_of("copies", [&] {
        device.upload(numbers.buffer, given.data(), numbers.bytes());
        found = numbers.values();
      });
      EXPECT_TRUE(found == given);
      EXPECT_EQ(copies > 0, is_discrete);
    });
  }
}

TEST_F(Vulkan, MemoryKeepsToTheBudget) {
  install_gpu("type=discrete budget=30");
  run([&] {
    Pool& pool = device_of("vulkan").pool();
    pool.allocate(20'000'000);
    const Memory held = pool.allocate(25'000'000);
    EXPECT_THAT(error_from([&] { pool.allocate(10'000'000); }),
                HasSubstr("vulkan:0 is out of memory"));
    std::vector<Memory> small(5000);
    EXPECT_LT(count_of("allocations",
                       [&] { std::ranges::generate(small, [&] { return pool.allocate(100); }); }),
              10);
    small.clear();
    EXPECT_NO_THROW(pool.allocate(3'500'000));
  });
}

TEST_F(Vulkan, APlanMayNeedMoreThanOneAllocationCanHold) {
  install_gpu("type=discrete allocation=24");
  run([] {
    const Device gpu("vulkan");
    EXPECT_THAT(error_from([&] { return zeros({7'000'000}).to(gpu); }),
                HasSubstr("at most 24.0 MB in one allocation"));
    const auto f = [](const Tensor& a, const Tensor& b, const Tensor& c) {
      return a - b + flip(c, 0);
    };
    const auto compiled = compile(f);
    const Tensor x = arange(3'000'000).to(DType::f32), y = x + 1, z = x * 2;
    for (int call = 0; call < 3; ++call)
      EXPECT_TRUE(compiled(x.to(gpu), y.to(gpu), z.to(gpu)).to_vector<float>() ==
                  f(x, y, z).to_vector<float>());
  });
}

TEST_F(Vulkan, ARecordingHasBarriersOnlyBetweenStepsThatDependOnEachOther) {
  install_gpu("type=discrete");
  run([&] {
    const Device gpu("vulkan");
    const Tensor x = ones({8, 4}), on_gpu = x.to(gpu);
    const auto barriers_in = [&](const auto& f) {
      const auto compiled = compile(f);
      compiled(on_gpu);
      const int barriers = count_of("barriers between kernels", [&] { compiled(on_gpu); });
      Tensors found;
      EXPECT_EQ(count_of("dispatches", [&] { found = compiled(on_gpu); }), 0);
      EXPECT_EQ(found.back().to_vector<float>(), f(x).back().template to_vector<float>());
      return barriers;
    };
    EXPECT_EQ(barriers_in([](const Tensor& a) { return Tensors{cumsum(a, 0), cumsum(a, 1)}; }), 0);
    EXPECT_EQ(barriers_in([](const Tensor& a) { return Tensors{cumsum(cumsum(a, 0), 1)}; }), 1);
  });
}

TEST_F(Vulkan, AStepThatLaunchesNothingStillOrdersThoseAroundIt) {
  install_gpu("type=discrete");
  run([&] {
    GpuBackend& device = device_of("vulkan");
    const auto program = numbering_program(device);
    const Numbers numbers(device, 3);
    const auto barriers_if_second = [&](bool is_free) {
      const auto work = [&] {
        for (const auto& [step_is_free, blocks] : {std::pair(false, 3), {is_free, 0}, {true, 3}}) {
          device.begin_step(step_is_free);
          program->launch(blocks, {&numbers.buffer, 1}, {});
        }
      };
      return count_of("barriers between kernels", [&] { device.capture(work); });
    };
    EXPECT_EQ(barriers_if_second(true), 0);
    EXPECT_EQ(barriers_if_second(false), 1);
  });
}

TEST_F(Vulkan, ARecordedCopySurvivesNewBuffersAtItsAddresses) {
  install_gpu("type=discrete");
  run([&] {
    GpuBackend& device = device_of("vulkan");
    const Numbers from(device, 3), to(device, 3);
    numbering_program(device)->launch(3, {&from.buffer, 1}, {});
    const auto graph = device.capture([&] { device.copy(to.buffer, from.buffer, to.bytes()); });
    EXPECT_EQ(count_of("copies", graph), 0);
    device.pool().allocate(4 << 20);
    device.pool().trim();
    EXPECT_EQ(count_of("copies", graph), 1);
    EXPECT_EQ(to.values(), (std::vector{3, 4, 5}));
  });
}

TEST_F(Vulkan, LongWorkIsCutIntoShortSubmissions) {
  install_gpu("type=integrated");
  run([&] {
    GpuBackend& device = device_of("vulkan");
    const auto program = numbering_program(device);
    // More blocks than one dispatch may have, and about a minute of a small GPU's time.
    constexpr int blocks = 70'000;
    const Numbers numbers(device, blocks);
    const auto work = [&] { program->launch_counted(2e12, blocks, {&numbers.buffer, 1}, {}, {}); };
    const auto submissions_of = [&](const std::function<void()>& action) {
      return count_of("submissions", [&] { action(), device.synchronize(); });
    };
    EXPECT_GT(submissions_of(work), 200);
    EXPECT_GT(submissions_of(device.capture(work)), 200);
    EXPECT_LE(submissions_of([&] { program->launch(blocks, {&numbers.buffer, 1}, {}); }), 2);
    const std::vector<int32_t> found = numbers.values();
    for (int i = 0; i < blocks; ++i) ASSERT_EQ(found[i], 3 * (blocks + i)) << i;
  });
}

TEST_F(Vulkan, ALostDeviceIsAClearErrorFromThenOn) {
  install_gpu("type=discrete");
  run([&] {
    const Tensor x = ones({3}).to(Device("vulkan"));
    SharedLibrary(driver).symbol<void()>("fake_lose_device")();
    for (int again = 0; again < 2; ++again) {
      EXPECT_THAT(error_from([&] { (x + x).to_vector<float>(); }),
                  AllOf(HasSubstr("vulkan:0 has stopped"), HasSubstr("the device was lost")));
    }
  });
}

TEST_F(Vulkan, ALoopThatTheDriverCutsShortIsAnError) {
  install_gpu("");
  run([] {
    GpuBackend& device = device_of("vulkan");
    const Numbers total(device, 1);
    const gpu::Kernel kernel(device.target(), {.name = "count", .block_threads = 1, .buffers = 1});
    const gpu::Place only{{0}, 0, 4};
    gpu::loop(0, 70'000, 1, [&](gpu::Value turn) { gpu::store(only, {turn}); });
    device.build(kernel.source())->launch(1, {&total.buffer, 1}, {});
    if (device.target().spirv.limits_loops) {
      EXPECT_THAT(error_from([&] { total.values(); }), HasSubstr("ended a kernel's loop early"));
    } else {
      EXPECT_EQ(total.values()[0], 69'999);
    }
  });
}

TEST_F(Vulkan, WidenedIntegersAreComparedWithConstantsRightly) {
  write_manifest("cpu", lavapipe);
  run([] {
    const auto f = [](const Tensor& x) {
      const Tensor wide = x.to(DType::i64);
      return Tensors{wide < -4, wide >= 4, wide == -1, x.to(DType::i32) < 200};
    };
    const auto compiled = compile(f);
    for (const DType dtype : {DType::u8, DType::i8, DType::i16, DType::i32}) {
      const Tensor x = Tensor({3, 0, -1, 4, -5, 100, 200, -4}, {8}).to(dtype);
      const Tensors found = compiled(x.to(Device("vulkan"))), wanted = f(x);
      for (size_t i = 0; i < found.size(); ++i)
        EXPECT_EQ(found[i].to_vector<uint8_t>(), wanted[i].to_vector<uint8_t>())
            << to_string(dtype);
    }
  });
}

TEST_F(Vulkan, ASecondProgramFindsItsPipelinesOnDisk) {
  install_gpu("");
  variables["FERRY_LOG"] = "select";
  const auto program = [] {
    EXPECT_EQ((ones({3}).to(Device("vulkan")) * 2).to_vector<float>()[2], 2);
  };
  EXPECT_THAT(run(program), HasSubstr("compiling the kernel"));
  EXPECT_THAT(run(program), Not(HasSubstr("compiling the kernel")));
}

}  // namespace
}  // namespace ferry::core
