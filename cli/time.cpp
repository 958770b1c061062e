#include "time.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "agreement.hpp"
#include "base/stopwatch.hpp"
#include "output.hpp"
#include "profile.hpp"
#include "training.hpp"

namespace ferry::cli {
namespace {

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
  if (ranks.count() > 1 && (options.profile || options.check))
    throw Error("--profile and --check are for one process. Run them without the launcher.");
  const Trial trial(work, work.model(), device, dtype, options.eager);
  device.synchronize();

  const auto seconds_per_step = [&](int steps) {
    const core::Stopwatch watch;
    for (int i = 0; i < steps; ++i) trial.step();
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

  Json result = {{"workload", options.workload},
                 {"mode", options.eager ? "eager" : "compiled"},
                 {"batch", work.input[0]},
                 {"dtype", to_string(dtype)},
                 {"device", device.name()},
                 {"hardware", device.description()},
                 {"tf32_allowed", allow_tf32},
                 {"ms", rounded(rounds[rounds.size() / 2], 4)},
                 {"spread_ms", rounded(rounds.back() - rounds.front(), 4)},
                 {"first_step_s", rounded(first_step, 3)},
                 {"reserved_gb", rounded(device.peak_reserved_bytes() / 1e9, 3)}};
  if (options.profile) result["profile"] = profile_of(trial.step, device, dtype);
  if (options.check) result["relative_errors"] = agreement_of(work, device, dtype);
  print_json(result);
}

}  // namespace ferry::cli
