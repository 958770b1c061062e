// The C API and a caller's own CUDA stream. The fake driver does queued work only when something
// waits for it, so a missing wait gives a stale value every time.

#include <array>
#include <cstring>

#include "base/dlpack.hpp"
#include "ferry/ferry.h"
#include "machine.hpp"
#include "platform/shared_library.hpp"

namespace ferry::core {
namespace {

using Pair = std::array<float, 2>;

/// A program that has its own stream and memory, and a model that adds [10, 20] to that.
struct Caller {
  Caller() {
    const char* file = FERRY_BUILD_DIR "/tests/fixtures/python/both.onnx";
    EXPECT_EQ(ferry_model_load(file, "cuda", &model), FERRY_OK) << ferry_error_message();
    void* context = nullptr;
    call("cuDevicePrimaryCtxRetain", &context, 0);
    call("cuCtxPushCurrent_v2", context);
    call("cuStreamCreate", &stream, 1U);
    call("cuMemAlloc_v2", &input.dl_tensor.data, size_t{256});
    std::memset(input.dl_tensor.data, 0, sizeof(Pair));
  }
  ~Caller() { ferry_model_free(model); }

  template <class... Arguments>
  static void call(const char* name, Arguments... arguments) {
    EXPECT_EQ(SharedLibrary("libcuda.so.1").symbol<int(Arguments...)>(name)(arguments...), 0);
  }

  void queue_copy(void* to, const void* from) const {
    call("cuMemcpyDtoDAsync_v2", to, from, sizeof(Pair), stream);
  }

  ferry_status run(const DLManagedTensorVersioned& x, void* on) {
    const char *name = "a", *output_name = "sum";
    const DLManagedTensorVersioned* inputs[] = {&x};
    return ferry_model_run_versioned(model, &name, inputs, 1, &output_name, &output, 1, on);
  }

  Pair output_values() const { return *static_cast<const Pair*>(output->dl_tensor.data); }

  ferry_model* model = nullptr;
  void* stream = nullptr;
  int64_t shape[2] = {1, 2};
  DLManagedTensorVersioned input = {
      .version = dlpack_version, .dl_tensor = {nullptr, {kDLCUDA, 0}, 2, {kDLFloat, 32, 1}, shape}};
  DLManagedTensorVersioned* output = nullptr;
};

class Streams : public Machine {
 protected:
  Streams() { install_driver("ptx=runs"); }
};

TEST_F(Streams, AnInputIsReadAfterTheWritesThatAreQueued) {
  const auto program = [] {
    Caller caller;
    const Pair values = {1, 2};
    caller.queue_copy(caller.input.dl_tensor.data, &values);
    ASSERT_EQ(caller.run(caller.input, caller.stream), FERRY_OK) << ferry_error_message();
    EXPECT_EQ(caller.output->dl_tensor.device.device_type, kDLCUDA);
    EXPECT_EQ(caller.output_values(), (Pair{11, 22}));
    caller.output->deleter(caller.output);
  };
  EXPECT_EQ(run(program), "");
}

TEST_F(Streams, AnOutputIsNotReusedBeforeTheReadsThatAreQueued) {
  const auto program = [] {
    Caller caller;
    ASSERT_EQ(caller.run(caller.input, caller.stream), FERRY_OK) << ferry_error_message();
    Pair read = {}, other = {5, 5};
    const void* block = caller.output->dl_tensor.data;
    caller.queue_copy(&read, block);
    caller.output->deleter(caller.output);

    DLManagedTensorVersioned on_host = caller.input;
    on_host.dl_tensor.data = &other;
    on_host.dl_tensor.device = {kDLCPU, 0};
    ASSERT_EQ(caller.run(on_host, nullptr), FERRY_OK) << ferry_error_message();
    EXPECT_EQ(caller.output_values(), (Pair{15, 25}));
    caller.output->deleter(caller.output);
    Caller::call("cuStreamSynchronize", caller.stream);
    EXPECT_NE(*static_cast<const Pair*>(block), (Pair{10, 20})) << "The block was not reused.";
    EXPECT_EQ(read, (Pair{10, 20}));
  };
  EXPECT_EQ(run(program), "");
}

TEST_F(Streams, OneThatIsCapturingIsRefused) {
  const auto program = [] {
    Caller caller;
    Caller::call("cuStreamBeginCapture_v2", caller.stream, 0);
    EXPECT_EQ(caller.run(caller.input, caller.stream), FERRY_DEVICE_ERROR);
    EXPECT_THAT(ferry_error_message(), HasSubstr("capturing"));
  };
  EXPECT_EQ(run(program), "");
}

}  // namespace
}  // namespace ferry::core
