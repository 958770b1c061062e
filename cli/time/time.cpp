#include "time.hpp"

#include <algorithm>

#include "agreement.hpp"

#include "../output.hpp"
#include "../profile.hpp"
#include "../timing.hpp"
#include "descriptions/training.hpp"
#include "ferry/ferry.hpp"

namespace ferry::cli {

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
  const Device device = runs::chosen_device(options.device);
  const bool allow_tf32 = device != Device();
  set_allow_tf32(allow_tf32);
  const DType dtype = device != Device() ? work.gpu_dtype : DType::f32;
  if (ranks.count() > 1 && (options.profile || options.check))
    throw Error("--profile and --check are for one process. Run them without the launcher.");
  const Running mode = options.eager  ? Running::eager
                       : options.pure ? Running::pure
                                      : Running::checked;
  const Trial trial(work, work.model(), device, dtype, mode, ranks);
  const std::function<Tensor()> step_and_wait = [&] {
    Tensor result = trial.step();
    device.synchronize();
    return result;
  };
  const Timing timing = time_step(options.wait ? step_and_wait : trial.step, device, &ranks);
  if (ranks.rank() > 0) return;

  Json result = {{"workload", options.workload},
                 {"mode", options.eager  ? "eager"
                          : options.pure ? "pure"
                                         : "compiled"},
                 {"batch", work.input[0]},
                 {"dtype", to_string(dtype)},
                 {"device", device.name()},
                 {"hardware", device.description()},
                 {"tf32_allowed", allow_tf32},
                 {"ms", timing.ms},
                 {"spread_ms", timing.spread_ms},
                 {"first_step_s", timing.first_step_s},
                 {"reserved_gb", rounded(device.peak_reserved_bytes() / 1e9, 3)}};
  if (options.profile) result["profile"] = profile_of(trial.step);
  if (options.check) result["relative_errors"] = agreement_of(work, device, dtype, ranks);
  print_json(result);
}

}  // namespace ferry::cli
