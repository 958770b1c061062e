#include "time.hpp"

#include <algorithm>

#include "agreement.hpp"
#include "llama.hpp"

#include "../output.hpp"
#include "../profile.hpp"
#include "../timing.hpp"
#include "descriptions/training.hpp"
#include "ferry/ferry.hpp"

namespace ferry::cli {

namespace {

struct Subject {
  std::function<Tensor()> step;
  int64_t batch;
  DType dtype;
  std::function<Json()> agreement = {};
};

Subject subject_of(const TimeOptions& options, Running mode, const Device& device,
                   const Ranks& ranks) {
  const auto found = std::ranges::find_if(
      workloads(), [&](const Workload& w) { return w.name == options.workload; });
  if (found == workloads().end()) {
    if (options.check) throw Error("--check is not for " + options.workload + ".");
    const LanguageModel model = llama1b(device, options.quantize);
    const int64_t batch = std::max<int64_t>(options.batch, 1);
    return {llama_step(options.workload, model, batch, mode, ranks), batch, model.dtype()};
  }
  if (!options.quantize.empty()) throw Error("--quantize is for the llama1b workloads.");
  Workload work = *found;
  if (options.batch > 0) work.input[0] = options.batch;
  const DType dtype = device != Device() ? work.gpu_dtype : DType::f32;
  return {Trial(work, work.model(), device, dtype, mode, ranks).step, work.input[0], dtype,
          [=, &ranks] { return agreement_of(work, device, dtype, ranks); }};
}

}  // namespace

std::vector<std::string> workload_names() {
  std::vector<std::string> names;
  for (const Workload& work : workloads()) names.emplace_back(work.name);
  names.insert(names.end(), std::begin(llama_workloads), std::end(llama_workloads));
  return names;
}

void time_workload(const TimeOptions& options) {
  const Ranks ranks;
  const Device device = runs::chosen_device(options.device);
  const bool allow_tf32 = device != Device();
  set_allow_tf32(allow_tf32);
  if (ranks.count() > 1 && (options.profile || options.check))
    throw Error("--profile and --check are for one process. Run them without the launcher.");
  // Generation and fine-tuning compile their steps as pure ones.
  const bool is_pure = options.pure || std::ranges::count(llama_workloads, options.workload) > 0;
  const Running mode = options.eager ? Running::eager : is_pure ? Running::pure : Running::checked;
  const Subject subject = subject_of(options, mode, device, ranks);
  const std::function<Tensor()> step_and_wait = [&] {
    Tensor result = subject.step();
    device.synchronize();
    return result;
  };
  const Timing timing = time_step(options.wait ? step_and_wait : subject.step, device, &ranks);
  if (ranks.rank() > 0) return;

  Json result = {{"workload", options.workload},
                 {"mode", options.eager ? "eager"
                          : is_pure     ? "pure"
                                        : "compiled"},
                 {"batch", subject.batch},
                 {"dtype", to_string(subject.dtype)},
                 {"device", device.name()},
                 {"hardware", device.description()},
                 {"tf32_allowed", allow_tf32},
                 {"ms", timing.ms},
                 {"spread_ms", timing.spread_ms},
                 {"first_step_s", timing.first_step_s},
                 {"reserved_gb", rounded(device.peak_reserved_bytes() / 1e9, 3)}};
  if (!options.quantize.empty()) result["quantize"] = options.quantize;
  if (options.profile) result["profile"] = profile_of(subject.step);
  if (options.check) result["relative_errors"] = subject.agreement();
  print_json(result);
}

}  // namespace ferry::cli
