#include "compile/dispatch.hpp"

#include "autotune/tuner.hpp"
#include "backends/cpu/cpu.hpp"
#include "backends/gpu/candidates.hpp"
#include "backends/gpu/elementwise/multi_tensor.hpp"
#include "backends/gpu/gemm/choices.hpp"
#include "backends/gpu/recurrent/resident.hpp"
#include "base/bounded_cache.hpp"
#include "base/interruption.hpp"
#include "base/lists.hpp"
#include "base/parallel.hpp"
#include "compile/scan.hpp"
#include "device/collective.hpp"
#include "device/concatenation.hpp"
#include "device/slice_update.hpp"
#include "platform/forks.hpp"
#include "platform/mapping.hpp"
#include "platform/threads/threads.hpp"
#include "plugins/extension.hpp"

namespace ferry::core {
namespace {

std::vector<Candidate> own_candidates(Backend& device, const Problem& problem) {
  if (std::holds_alternative<Collective>(problem.root)) return {collective_candidate(problem)};
  if (std::holds_alternative<Scan>(problem.root)) {
    if (device.is_host()) return {scan_candidate(device)};
    return {gpu::resident_scan_candidate(static_cast<GpuBackend&>(device)), scan_candidate(device)};
  }
  if (device.kind() == DeviceKind::reference && !std::holds_alternative<Composite>(problem.root))
    return {cpu::reference_candidate()};
  if (std::holds_alternative<Concatenate>(problem.root)) {
    const bool batches = !device.is_host() && !target_of(device)->compiles_slowly;
    return {concatenation_candidate(candidates_on(device), batches ? most_batched_buffers : 0,
                                    [&device](std::span<const Problem> parts) {
                                      return gpu::batch_candidate(static_cast<GpuBackend&>(device),
                                                                  parts);
                                    })};
  }
  if (device.is_host() && std::holds_alternative<SliceUpdate>(problem.root))
    return {slice_update_candidate(device, slice_writer_on_host(candidates_on(device)))};
  if (device.is_host()) return cpu::candidates(problem);
  if (std::holds_alternative<Reduction>(problem.root) && problem.prologues.size() > 1) {
    return {gpu::joint_maximum_candidate(static_cast<GpuBackend&>(device), candidates_on(device))};
  }
  return gpu::candidates(static_cast<GpuBackend&>(device), problem);
}

/// How a primitive is run in eager use.
struct Choice {
  RunnablePtr runnable;
  /// It is tuned when this reaches zero, and so never if it starts there.
  int calls_until_tuning = 0;
};

/// A program's first problems are taken to be those that it will keep to. One that goes on meeting
/// new ones has sizes that vary, and a problem must then run long enough to repay its tuning.
int calls_before_tuning(const Backend& device, const Problem& problem) {
  constexpr int first_problems = 96, fewest_calls = 3;
  constexpr double tuning_seconds = 0.2;
  static std::atomic<int> problems_seen[2];
  std::atomic<int>& seen = problems_seen[device.is_host()];
  if (seen < first_problems && seen++ < first_problems) return fewest_calls;
  return std::max(fewest_calls, static_cast<int>(tuning_seconds / least_seconds(device, problem)));
}

Choice first_choice(Backend& device, const Problem& problem, const Demands& demands) {
  // A change of kernel would make the bits depend on how many calls came before.
  const bool will_tune = !demands.deterministic && is_worth_tuning(device, problem);
  return {select(problem, demands, untried_candidates_on(device)),
          will_tune ? calls_before_tuning(device, problem) : 0};
}

CandidateSource candidates_for_any_size(Backend& device) {
  return [&device](const Problem& problem) {
    const CandidateSource untried = untried_candidates_on(device);
    if (device.is_host() || !problem.multiplies() || target_of(device)->compiles_slowly)
      return untried(problem);
    return gpu::gemm_candidates_for_any_size(static_cast<GpuBackend&>(device), untried);
  };
}

/// Null if it cannot be tuned now.
RunnablePtr tuned(Backend& device, const Problem& problem, Demands demands) {
  demands.recurs = true;
  return tune(device, {&problem, 1}, demands, candidates_on(device), process_budget())[0];
}

/// Null if it needs none.
Memory workspace_for(Backend& device, const Runnable& runnable) {
  const int64_t bytes = runnable.workspace_bytes();
  return bytes > 0 ? device.pool().allocate(bytes) : nullptr;
}

}  // namespace

CandidateSource candidates_on(Backend& device) {
  return [&device](const Problem& problem) {
    std::vector<Candidate> all;
    if (problem.multiplies()) all = extension_candidates(device, problem);
    extend(all, own_candidates(device, problem));
    return all;
  };
}

CandidateSource untried_candidates_on(Backend& device) {
  return [&device](const Problem& problem) {
    const bool asks_libraries = device.is_host() && !cpu::suits_own_kernel(problem);
    return asks_libraries ? candidates_on(device)(problem) : own_candidates(device, problem);
  };
}

bool claims(Backend& device, const Composite& composite, std::span<const Operand> inputs) {
  return !own_candidates(device, problem_for(composite, inputs, composite.result)).empty();
}

bool has_kernel_for(const Backend& device, std::string_view composite) {
  if (device.kind() == DeviceKind::reference) return false;
  return (device.is_host() ? cpu::has_kernel_for : gpu::has_kernel_for)(composite);
}

std::vector<Candidate> every_candidate(Backend& device, const Problem& problem) {
  if (device.is_host()) return candidates_on(device)(problem);
  std::vector<Candidate> all = extension_candidates(device, problem);
  extend(all, gpu::candidates(static_cast<GpuBackend&>(device), problem, SIZE_MAX));
  return all;
}

std::vector<RunnablePtr> prepare_all(Backend& device,
                                     const std::vector<std::vector<Problem>>& steps,
                                     std::span<const size_t> order, const Demands& demands) {
  std::vector<Problem> worthy;
  std::vector<size_t> places;
  std::vector<double> runs(steps.size()), weights;
  for (const size_t place : order) ++runs[place];
  for (size_t place = 0; place < steps.size(); ++place) {
    if (demands.sizes_vary || !is_worth_tuning(device, steps[place][0])) continue;
    worthy.push_back(steps[place][0]);
    places.push_back(place);
    weights.push_back(runs[place] * least_seconds(device, worthy.back()));
  }
  const std::vector<RunnablePtr> winners =
      tune(device, worthy, demands, candidates_on(device), process_budget(), weights);
  std::vector<RunnablePtr> runnables(steps.size());
  for (size_t i = 0; i < places.size(); ++i) runnables[places[i]] = winners[i];

  const CandidateSource source =
      demands.sizes_vary ? candidates_for_any_size(device) : untried_candidates_on(device);
  for_each_on_threads(steps.size(), preparing_threads(device), [&](size_t place) {
    stop_if_interrupted();
    const std::vector<Problem>& step = steps[place];
    if (step.size() > 1) {
      runnables[place] = select(step[0], demands, [&](const Problem&) {
        const auto candidate =
            step[0].prologues.empty() ? gpu::batch_candidate : gpu::row_candidate;
        return std::vector{candidate(static_cast<GpuBackend&>(device), step)};
      });
    } else if (!runnables[place]) {
      runnables[place] = select(step[0], demands, source);
    }
  });
  return runnables;
}

double least_seconds(const Backend& device, const Problem& problem) {
  // Round figures for a multiprocessor of a GPU, and for a core.
  const GpuTarget* target = target_of(device);
  const double units = target != nullptr ? target->multiprocessors : thread_count();
  const double bytes_per_second = 2e10 * units,
               operations = (target != nullptr ? 4e12 : 1e11) * units;
  constexpr double launch_seconds = 2e-6;
  double bytes = 0;
  for (const Operand& operand : problem.operands()) bytes += operand.distinct_bytes();
  const auto* scan = std::get_if<Scan>(&problem.root);
  return std::max({launch_seconds * (scan != nullptr ? 2 * scan->steps : 1),
                   bytes / bytes_per_second, operations_of(problem) / operations});
}

void run_primitive(Backend& device, const Primitive& primitive, std::span<const Operand> inputs,
                   const Operand& result, std::span<const Buffer> buffers, const Demands& demands) {
  const ForkGuard guard;
  static auto& choices = *new BoundedCache<Choice>(2048);
  const auto problem = [&] { return problem_for(primitive, inputs, result); };
  Key key;
  key.add(static_cast<void*>(&device), demands, primitive, result.layout);
  for (const Operand& input : inputs) key.add(input);
  Choice choice = choices.find(key.bytes());
  if (!choice.runnable) {
    choice = first_choice(device, problem(), demands);
    choices.insert(key.bytes(), choice);
  } else if (choice.calls_until_tuning > 0) {
    --choice.calls_until_tuning;
    // First, so that other threads carry on with the old kernel rather than tune it too.
    choices.insert(key.bytes(), choice);
    if (choice.calls_until_tuning == 0) {
      try {
        if (RunnablePtr winner = tuned(device, problem(), demands)) choice.runnable = winner;
      } catch (const Interruption&) {
        choices.insert(key.bytes(), {choice.runnable, 1});
        throw;
      }
      choices.insert(key.bytes(), choice);
    }
  }

  Memory workspace;
  try {
    workspace = workspace_for(device, *choice.runnable);
  } catch (const OutOfMemoryError&) {
    Demands frugal = demands;
    frugal.workspace_limit = 0;
    choice = first_choice(device, problem(), frugal);
    workspace = workspace_for(device, *choice.runnable);
  }
  const auto on_host = device.is_host() ? buffers : buffers.first(0);
  for (const Buffer& buffer : on_host) guard_mapping_at(buffer.handle);
  choice.runnable->run(buffers, {workspace.get()});
  for (const Buffer& buffer : on_host) check_mapping_at(buffer.handle);
}

}  // namespace ferry::core
