#include "timing.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "ferry/distributed.hpp"
#include "platform/stopwatch.hpp"

namespace ferry::cli {

Timing time_step(const std::function<void()>& step, const Device& device, const Ranks* ranks) {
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
  int steps = std::max(3, static_cast<int>(round_seconds / seconds_per_step(3)));
  if (ranks != nullptr) steps = ranks->broadcast(Tensor({steps}, {})).item<int>();
  std::array<double, 5> rounds{};
  for (double& ms : rounds) ms = seconds_per_step(steps) * 1e3;
  std::sort(rounds.begin(), rounds.end());
  return {rounded(rounds[rounds.size() / 2], 4), rounded(rounds.back() - rounds.front(), 4),
          rounded(first_step, 3)};
}

double rounded(double value, int decimals) {
  const double scale = std::pow(10.0, decimals);
  return std::round(value * scale) / scale;
}

}  // namespace ferry::cli
