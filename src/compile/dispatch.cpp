#include "compile/dispatch.hpp"

#include "base/bounded_cache.hpp"
#include "cpu/cpu.hpp"
#include "runtime/extension.hpp"

namespace ferry::core {

CandidateSource candidates_on(Backend& device) {
  return [&device](const Problem& problem) -> std::vector<Candidate> {
    if (device.kind() == DeviceKind::reference) return {cpu::reference_candidate()};
    const bool multiplies = problem.loads.size() == 2;
    std::vector<Candidate> all;
    if (multiplies) all = extension_candidates(device, problem);
    for (Candidate& own : cpu::candidates(problem)) all.push_back(std::move(own));
    return all;
  };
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
