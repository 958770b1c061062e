#include "time.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/stopwatch.hpp"
#include "output.hpp"
#include "tensor/placement.hpp"
#include "training.hpp"

namespace ferry::cli {
namespace {

using Step = std::function<void()>;

enum class Job { adam, sgd, inference };

struct Workload {
  const char* name;
  Chain (*model)();
  Shape input;
  int64_t classes;
  DType gpu_dtype;  ///< Of the products in training, and of the model in inference.
  Job job;
};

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
      {"resnet50-infer-1", resnet50, {1, 3, 224, 224}, 1000, f16, Job::inference},
      {"resnet50-infer-256", resnet50, {256, 3, 224, 224}, 1000, f16, Job::inference}};
  return all;
}

/// Channels-last, and already on the device.
Tensor random_input(const Shape& shape, const Device& device, DType dtype) {
  return channels_last(randn(shape).to(device, dtype));
}

template <class F, class... Inputs>
Step step_of(const F& f, bool eager, const Inputs&... inputs) {
  if (eager) return [=] { f(inputs...); };
  return [=, compiled = compile(f)] { compiled(inputs...); };
}

Step make_step(const Workload& work, const Device& device, DType dtype, bool eager,
               const Ranks& ranks) {
  const Chain model = to(work.model(), device);
  if (work.job == Job::inference) {
    return step_of(dtype == DType::f16 ? f16(model) : model, eager,
                   random_input(work.input, device, dtype));
  }
  const SetupOptions precision = {.mixed_precision = dtype};
  const Optimiser optimiser = work.job == Job::adam
                                  ? setup(Adam{.eta = 1e-3}, model, precision)
                                  : setup(Momentum{.eta = 0.01, .rho = 0.9}, model, precision);
  const Tensor labels = floor(work.classes * rand({work.input[0]})).to(device, DType::i64);
  const auto learn = [model, averaging = ranks.distribute(optimiser, model)](const Tensor& x,
                                                                             const Tensor& y) {
    return train_on_batch(model, averaging, x, y);
  };
  return step_of(learn, eager, random_input(work.input, device, DType::f32), labels);
}

double rounded(double value, int decimals) {
  const double scale = std::pow(10.0, decimals);
  return std::round(value * scale) / scale;
}

}  // namespace

std::vector<std::string> workload_names() {
  std::vector<std::string> names;
  for (const Workload& work : workloads()) names.emplace_back(work.name);
  return names;
}

void time_workload(const TimeOptions& options) {
  Workload work = *std::ranges::find_if(
      workloads(), [&](const Workload& w) { return w.name == options.workload; });
  if (options.batch > 0) work.input[0] = options.batch;
  const Ranks ranks;
  const Device device = chosen_device(options.device);
  const bool allow_tf32 = device != Device();
  set_allow_tf32(allow_tf32);
  const DType dtype = device != Device() ? work.gpu_dtype : DType::f32;
  const Step step = make_step(work, device, dtype, options.eager, ranks);
  device.synchronize();

  const auto seconds_per_step = [&](int steps) {
    const core::Stopwatch watch;
    for (int i = 0; i < steps; ++i) step();
    device.synchronize();
    return watch.seconds() / steps;
  };
  constexpr double round_seconds = 0.3;
  const double first_step = seconds_per_step(1);
  seconds_per_step(4);
  const int own_steps = std::max(3, static_cast<int>(round_seconds / seconds_per_step(3)));
  const int steps = ranks.broadcast(Tensor({own_steps}, {})).item<int>();
  std::array<double, 5> rounds{};
  for (double& ms : rounds) ms = seconds_per_step(steps) * 1e3;
  std::sort(rounds.begin(), rounds.end());
  if (ranks.rank() > 0) return;

  print_json({{"workload", options.workload},
              {"mode", options.eager ? "eager" : "compiled"},
              {"batch", work.input[0]},
              {"dtype", to_string(dtype)},
              {"device", device.name()},
              {"hardware", device.description()},
              {"tf32_allowed", allow_tf32},
              {"ms", rounded(rounds[rounds.size() / 2], 4)},
              {"spread_ms", rounded(rounds.back() - rounds.front(), 4)},
              {"first_step_s", rounded(first_step, 3)},
              {"reserved_gb", rounded(device.peak_reserved_bytes() / 1e9, 3)}});
}

}  // namespace ferry::cli
