#include "compile/dispatch.hpp"

#include <thread>

#include "base/bounded_cache.hpp"
#include "base/threads.hpp"
#include "cpu/cpu.hpp"
#include "gpu/kernels/candidates.hpp"
#include "runtime/extension.hpp"

namespace ferry::core {

CandidateSource candidates_on(Backend& device) {
  return [&device](const Problem& problem) -> std::vector<Candidate> {
    if (device.kind() == DeviceKind::reference) return {cpu::reference_candidate()};
    const bool multiplies = problem.loads.size() == 2;
    std::vector<Candidate> all;
    if (multiplies) all = extension_candidates(device, problem);
    const std::vector<Candidate> own =
        device.is_host() ? cpu::candidates(problem)
                         : gpu::candidates(static_cast<GpuBackend&>(device), problem);
    all.insert(all.end(), own.begin(), own.end());
    return all;
  };
}

std::vector<RunnablePtr> prepare_all(Backend& device, const std::vector<Problem>& problems,
                                     const Demands& demands) {
  std::unordered_map<std::string, size_t> first_of_kind;
  std::vector<size_t> first;
  for (const Problem& problem : problems) {
    first.push_back(first_of_kind.emplace(Key().add(problem).bytes(), first.size()).first->second);
  }
  std::vector<RunnablePtr> runnables(problems.size());
  const CandidateSource source = candidates_on(device);
  // The CPU compiles nothing, and oneDNN plans for the thread that asks.
  const size_t threads = device.is_host() ? 1 : std::thread::hardware_concurrency();
  for_each_on_threads(problems.size(), threads, [&](size_t number) {
    if (first[number] == number) runnables[number] = select(problems[number], demands, source);
  });
  for (size_t number = 0; number < first.size(); ++number) {
    runnables[number] = runnables[first[number]];
  }
  return runnables;
}

void run_primitive(Backend& device, const Primitive& primitive, std::span<const Operand> inputs,
                   const Operand& result, std::span<const Buffer> buffers, const Demands& demands) {
  static auto& prepared = *new BoundedCache<RunnablePtr>(2048);
  Key key;
  key.add(&device, demands, primitive, result.layout);
  for (const Operand& input : inputs) key.add(input);
  RunnablePtr runnable = prepared.find(key.bytes());
  if (!runnable) {
    runnable = select(problem_for(primitive, inputs, result), demands, candidates_on(device));
    prepared.insert(key.bytes(), runnable);
  }
  const int64_t bytes = runnable->workspace_bytes();
  const Memory workspace = bytes > 0 ? device.pool().allocate(bytes) : nullptr;
  runnable->run(buffers, {workspace.get()});
}

}  // namespace ferry::core
