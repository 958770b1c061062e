// A driver that needs memory of its own, on a device that the pool has filled.

#include "ferry/error.hpp"
#include "machine.hpp"

namespace ferry::core {
namespace {

// The fake driver knows this kernel by its name.
const KernelSource adding = {"add_scalar", ".entry add_scalar {}", 1};
constexpr int64_t nearly_all = 25'000'000;

class FullDevice : public Machine {
 protected:
  FullDevice() { install_driver("memory=30 needs=10"); }
};

TEST_F(FullDevice, TheCacheGivesWayToEveryCall) {
  run([] {
    GpuBackend& device = device_of("cuda");
    const auto fill_cache = [&] { device.pool().allocate(nearly_all); };
    const Memory memory = device.pool().allocate(8);
    const Buffer counter{memory.get()};
    int64_t number = 1;
    fill_cache();
    device.upload(counter, &number, sizeof number);

    std::shared_ptr<const GpuProgram> program;
    // The second time it comes from the cache on disk.
    for (int time = 0; time < 2; ++time) {
      fill_cache();
      program = device.build(adding);
    }
    const auto add_one = [&] { program->launch(1, {&counter, 1}, {&number, 1}); };
    fill_cache();
    add_one();
    fill_cache();
    const std::function<void()> graph = device.capture(add_one);
    fill_cache();
    graph();
    device.download(&number, counter, sizeof number);
    EXPECT_EQ(number, 3);
  });
}

TEST_F(FullDevice, WhatIsInUseDoesNot) {
  run([] {
    GpuBackend& device = device_of("cuda");
    const Memory held = device.pool().allocate(nearly_all);
    EXPECT_THROW(device.build(adding), OutOfMemoryError);
    EXPECT_THAT(error_from([&] { device.build(adding); }),
                AllOf(HasSubstr("cuModuleLoadData"), HasSubstr("of its 30.0 MB")));
    EXPECT_THROW(device.capture([] {}), OutOfMemoryError);
  });
}

}  // namespace
}  // namespace ferry::core
