#include "time.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "output.hpp"
#include "stopwatch.hpp"
#include "training.hpp"

namespace ferry::cli {
namespace {

using Step = std::function<void()>;

/// Its inputs are random, and already on the device.
Step convnet_training(const TimeOptions& options, const Device& device) {
  const Chain model = to(models::convnet(), device);
  const Optimiser optimiser = setup(Adam{}, model);
  const Tensor images = randn({options.batch, 1, 28, 28}).to(device);
  const Tensor labels = floor(10 * rand({options.batch})).to(device, DType::i64);

  const auto step = [model, optimiser](const Tensor& x, const Tensor& y) {
    return train_on_batch(model, optimiser, x, y);
  };
  if (options.eager) return [=] { step(images, labels); };
  return [=, compiled = compile(step)] { compiled(images, labels); };
}

double rounded(double value, int decimals) {
  const double scale = std::pow(10.0, decimals);
  return std::round(value * scale) / scale;
}

}  // namespace

void time_workload(const TimeOptions& options) {
  const Device device = chosen_device(options.device);
  const bool allow_tf32 = device != Device();
  set_allow_tf32(allow_tf32);
  const Step step = convnet_training(options, device);
  device.synchronize();

  const auto seconds_per_step = [&](int steps) {
    const Stopwatch watch;
    for (int i = 0; i < steps; ++i) step();
    device.synchronize();
    return watch.seconds() / steps;
  };
  constexpr double round_seconds = 0.3;
  const double first_step = seconds_per_step(1);
  seconds_per_step(4);
  const int steps = std::max(3, static_cast<int>(round_seconds / seconds_per_step(3)));
  std::array<double, 5> rounds{};
  for (double& ms : rounds) ms = seconds_per_step(steps) * 1e3;
  std::sort(rounds.begin(), rounds.end());

  print_json({{"workload", options.workload},
              {"mode", options.eager ? "eager" : "compiled"},
              {"batch", options.batch},
              {"device", device.name()},
              {"hardware", device.description()},
              {"tf32_allowed", allow_tf32},
              {"ms", rounded(rounds[rounds.size() / 2], 4)},
              {"spread_ms", rounded(rounds.back() - rounds.front(), 4)},
              {"first_step_s", rounded(first_step, 3)},
              {"reserved_gb", rounded(device.peak_reserved_bytes() / 1e9, 3)}});
}

}  // namespace ferry::cli
