#include "workloads.hpp"

#include "descriptions/training.hpp"
#include "ferry/ferry.hpp"
#include "gpt2.hpp"

namespace ferry::cli {
namespace {

/// Channels-last, and already on the device.
Tensor random_input(const Shape& shape, const Device& device, DType dtype) {
  Shape stored = {shape[0]}, axes = {0, shape.rank() - 1};
  for (int axis = 2; axis < shape.rank(); ++axis) {
    stored.push_back(shape[axis]);
    axes.push_back(axis - 1);
  }
  stored.push_back(shape[1]);
  return permute(randn(stored).to(device, dtype), axes);
}

}  // namespace

const std::vector<Workload>& workloads() {
  using enum DType;
  const auto resnet50 = [] { return models::resnet50(); };
  static const std::vector<Workload> all = {
      {"convnet-train", [] { return models::convnet(); }, {128, 1, 28, 28}, 10, f32, Job::adam},
      {"resnet50-train", resnet50, {256, 3, 224, 224}, 1000, bf16, Job::sgd},
      {"mobilenetv2-train",
       [] { return models::mobilenetv2(); },
       {256, 3, 224, 224},
       1000,
       bf16,
       Job::sgd},
      {"r3d18-train", [] { return models::r3d18(); }, {32, 3, 16, 112, 112}, 400, bf16, Job::sgd},
      {"vitb16-train", [] { return models::vitb16(); }, {128, 3, 224, 224}, 1000, bf16, Job::adam},
      {"gpt2-train", gpt2, {16, 1024}, gpt2_vocabulary, bf16, Job::adam, true},
      {"resnet50-infer-1", resnet50, {1, 3, 224, 224}, 1000, f16, Job::inference},
      {"resnet50-infer-256", resnet50, {256, 3, 224, 224}, 1000, f16, Job::inference}};
  return all;
}

Trial::Trial(const Workload& work, const Chain& initial, const Device& device, DType dtype,
             Running mode, const Ranks& ranks) {
  const Chain model = to(initial, device);
  if (work.job == Job::inference) {
    step = step_of(dtype == DType::f16 ? f16(model) : model, mode,
                   random_input(work.input, device, dtype));
    return;
  }
  const SetupOptions precision = {.mixed_precision = dtype};
  optimiser = work.job == Job::adam ? setup(Adam{.eta = 1e-3}, model, precision)
                                    : setup(Momentum{.eta = 0.01, .rho = 0.9}, model, precision);
  const auto random_classes = [&] {
    const Shape shape = work.takes_tokens ? work.input : Shape{work.input[0]};
    return floor(work.classes * rand(shape)).to(device, DType::i64);
  };
  const Tensor labels = random_classes();
  const auto learn = [model, averaging = ranks.distribute(*optimiser, model)](const Tensor& x,
                                                                              const Tensor& y) {
    return runs::train_on_batch(model, averaging, x, y);
  };
  step = step_of(
      learn, mode,
      work.takes_tokens ? random_classes() : random_input(work.input, device, DType::f32), labels);
}

}  // namespace ferry::cli
