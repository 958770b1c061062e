// Whole programs, through the public interface, on each device that the machine really has.

#include <optional>
#include <thread>

#include "ferry/ferry.hpp"
#include "machine.hpp"

namespace ferry::core {
namespace {

Tensor convolve_on(const Device& device) {
  return conv(Tensor({1.f, 2.f, 3.f}, {1, 1, 3}).to(device),
              Tensor({1.f, 1.f}, {1, 1, 2}).to(device));
}

class Programs : public Machine, public testing::WithParamInterface<std::string> {
  void SetUp() override {
    if (GetParam() != "cpu") use_real(GetParam());
    variables["FERRY_DEVICE"] = GetParam();
  }
};

TEST_P(Programs, EightThreadsRunAGlobalModel) {
  const std::string printed = run([] {
    // Made before the device starts, so destroyed after its driver may have shut down.
    static std::optional<Conv> model;
    static std::function<Tensor(const Tensor&)> compiled;
    seed(0);
    model = gpu(Conv({3, 3}, 2, 4, {.activation = relu, .pad = 1}));
    compiled = compile([](const Tensor& x) { return (*model)(x); });

    std::vector<Tensor> inputs;
    std::vector<std::vector<float>> eager, planned;
    for (int i = 0; i < 8; ++i) {
      inputs.push_back(gpu(randn({1, 2, 5, 5})));
      eager.push_back((*model)(inputs[i]).to_vector<float>());
      planned.push_back(compiled(inputs[i]).to_vector<float>());
    }
    std::vector<std::jthread> threads(8);
    for (int i = 0; i < 8; ++i) {
      threads[i] = std::jthread([&, i] {
        for (int step = 0; step < 20; ++step) {
          // An eager problem that recurs may move to another kernel, which rounds differently.
          EXPECT_THAT((*model)(inputs[i]).to_vector<float>(),
                      testing::Pointwise(testing::FloatNear(1e-5), eager[i]));
          EXPECT_EQ(compiled(inputs[i]).to_vector<float>(), planned[i]);
        }
      });
    }
  });
  EXPECT_EQ(printed, "");
}

TEST_P(Programs, AForkedChildConvolvesOrIsToldWhyNot) {
  run([] {
    const auto report_result = [] {
      const std::vector<float> result = convolve_on(default_device()).to_vector<float>();
      throw DeviceError(result == std::vector<float>{3, 5} ? "right" : "wrong");
    };
    EXPECT_EQ(error_from(report_result), "right");
    EXPECT_THAT(error_after_fork(report_result), HasSubstr(GetParam() == "cpu" ? "right" : "fork"));
  });
}

INSTANTIATE_TEST_SUITE_P(On, Programs, testing::Values("cpu", "cuda", "vulkan", "opencl"),
                         [](const auto& instance) { return instance.param; });

TEST_F(Machine, WithoutCudnnAConvolutionNeverVisitsTheHost) {
  install_driver();
  // The fake driver builds none of ferry's kernels, so any result would have come from elsewhere.
  run([] {
    EXPECT_THAT(error_from([] { convolve_on(Device("cuda")); }),
                HasSubstr("Cannot build the kernel"));
  });
}

}  // namespace
}  // namespace ferry::core
