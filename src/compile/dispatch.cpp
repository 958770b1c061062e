#include "compile/dispatch.hpp"

#include "autotune/tuner.hpp"
#include "backends/cpu/cpu.hpp"
#include "backends/gpu/candidates.hpp"
#include "backends/gpu/elementwise/multi_tensor.hpp"
#include "base/bounded_cache.hpp"
#include "base/lists.hpp"
#include "device/collective.hpp"
#include "device/concatenation.hpp"
#include "platform/forks.hpp"
#include "platform/mapping.hpp"
#include "platform/threads/threads.hpp"
#include "plugins/extension.hpp"

namespace ferry::core {
namespace {

std::vector<Candidate> own_candidates(Backend& device, const Problem& problem) {
  if (std::holds_alternative<Collective>(problem.root)) return {collective_candidate(problem)};
  if (device.kind() == DeviceKind::reference && !std::holds_alternative<Composite>(problem.root))
    return {cpu::reference_candidate()};
  if (std::holds_alternative<Concatenate>(problem.root)) {
    return {concatenation_candidate(candidates_on(device))};
  }
  if (device.is_host()) return cpu::candidates(problem);
  if (std::holds_alternative<Reduction>(problem.root) && problem.prologues.size() > 1) {
    return {gpu::joint_maximum_candidate(static_cast<GpuBackend&>(device), candidates_on(device))};
  }
  return gpu::candidates(static_cast<GpuBackend&>(device), problem);
}

std::vector<RunnablePtr> prepare_distinct(Backend& device,
                                          const std::vector<std::vector<Problem>>& steps,
                                          const Demands& demands) {
  std::vector<Problem> worthy;
  std::vector<size_t> places;
  for (size_t place = 0; place < steps.size(); ++place) {
    if (!is_worth_tuning(device, steps[place][0])) continue;
    worthy.push_back(steps[place][0]);
    places.push_back(place);
  }
  const std::vector<RunnablePtr> winners =
      tune(device, worthy, demands, candidates_on(device), process_budget());
  std::vector<RunnablePtr> runnables(steps.size());
  for (size_t i = 0; i < places.size(); ++i) runnables[places[i]] = winners[i];

  const CandidateSource source = untried_candidates_on(device);
  for_each_on_threads(steps.size(), preparing_threads(device), [&](size_t place) {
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

/// How a primitive is run in eager use.
struct Choice {
  RunnablePtr runnable;
  /// It is tuned when this reaches zero, and so never if it starts there.
  int calls_until_tuning = 0;
};

Choice first_choice(Backend& device, const Problem& problem, const Demands& demands) {
  // A change of kernel would make the bits depend on how many calls came before.
  const bool will_tune = !demands.deterministic && is_worth_tuning(device, problem);
  return {select(problem, demands, untried_candidates_on(device)), will_tune ? 3 : 0};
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
  if (device.is_host()) return candidates_on(device);
  return [&device](const Problem& problem) { return own_candidates(device, problem); };
}

bool claims(Backend& device, const Composite& composite, std::span<const Operand> inputs) {
  return !own_candidates(device, problem_for(composite, inputs, composite.result)).empty();
}

std::vector<Candidate> every_candidate(Backend& device, const Problem& problem) {
  if (device.is_host()) return candidates_on(device)(problem);
  std::vector<Candidate> all = extension_candidates(device, problem);
  extend(all, gpu::candidates(static_cast<GpuBackend&>(device), problem, SIZE_MAX));
  return all;
}

std::vector<RunnablePtr> prepare_all(Backend& device,
                                     const std::vector<std::vector<Problem>>& steps,
                                     const Demands& demands) {
  std::unordered_map<std::string, size_t> known;
  std::vector<std::vector<Problem>> distinct;
  std::vector<size_t> kinds;
  for (const std::vector<Problem>& step : steps) {
    const auto [kind, is_new] = known.emplace(Key().add(step).bytes(), distinct.size());
    if (is_new) distinct.push_back(step);
    kinds.push_back(kind->second);
  }
  const std::vector<RunnablePtr> prepared = prepare_distinct(device, distinct, demands);
  std::vector<RunnablePtr> runnables;
  runnables.reserve(kinds.size());
  for (const size_t kind : kinds) runnables.push_back(prepared[kind]);
  return runnables;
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
      if (RunnablePtr winner = tuned(device, problem(), demands)) choice.runnable = winner;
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
