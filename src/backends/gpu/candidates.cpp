#include "backends/gpu/candidates.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "backends/gpu/attention/flash_attention.hpp"
#include "backends/gpu/conv/channel_padding.hpp"
#include "backends/gpu/conv/depthwise.hpp"
#include "backends/gpu/elementwise/streaming.hpp"
#include "backends/gpu/gemm/methods.hpp"
#include "backends/gpu/indexing/indexing.hpp"
#include "backends/gpu/reduce/row_wise.hpp"

namespace ferry::core::gpu {
namespace {

/// A method whose estimate is over this many times the best one's is not worth tuning.
constexpr double hopeless_ratio = 2;

using AddKernels = std::function<void(Assembly&, const Problem&)>;

struct CompositeKernel {
  std::string_view composite;
  const char* name;
  /// If no kernel does, the composite is decomposed. It must be cheap, as each call asks.
  bool (*takes)(const GpuTarget&, const Problem&);
  void (*add)(Assembly&, const Problem&);
};

constexpr CompositeKernel composite_kernels[] = {
    {"attention", "flash-attention", takes_attention, add_attention},
    {"attention gradient", "flash-attention", takes_attention, add_attention}};

Candidate candidate(GpuBackend& device, const std::string& name, const AddKernels& add) {
  const auto prepare = [&device, add](const Problem& problem, const Demands& demands) -> Prepared {
    Assembly assembly(device, {&problem, 1}, demands);
    add(assembly, problem);
    return assembly.finish();
  };
  return {"ferry:" + name, prepare, true};
}

/// The candidate, refusing the demands that its method does not suit.
Candidate restricted(Candidate candidate, const GemmMethod& method, bool is_worth_a_trial) {
  candidate.prepare = [prepare = candidate.prepare, method, is_worth_a_trial](
                          const Problem& problem, const Demands& demands) -> Prepared {
    if (method.rounds_to_tf32 && !demands.allow_tf32)
      return Refusal{"it needs TF32, which is not allowed"};
    if (!method.is_versatile && !demands.recurs)
      return Refusal{"it needs the problem to recur, to be worth compiling"};
    if (!is_worth_a_trial && demands.recurs)
      return Refusal{"it needs a problem seen only once, as others are far ahead of it"};
    return prepare(problem, demands);
  };
  candidate.gathers_side = method.gathers_side;
  return candidate;
}

/// With the columns along the result's memory, so that a thread's results are written together.
std::vector<Gemm> gemms_of(const Problem& problem) {
  std::vector<Gemm> gemms;
  for (const Contraction& contraction : contractions_of(problem)) {
    Gemm& gemm = gemms.emplace_back(problem, contraction);
    const auto pace = [&](Role role) { return gemm.epilogue.pace(gemm.loops_of(role).back()); };
    if (pace(Role::row) < pace(Role::column) && gemm.size(Role::column) > 1) gemm.transpose();
  }
  return gemms;
}

void add_gemms(Assembly& assembly, const Problem& problem, const std::vector<Gemm>& gemms,
               const GemmMethod& method) {
  std::optional<SideReducer> side;
  if (problem.side) side.emplace(assembly, problem);
  for (const Gemm& gemm : gemms) {
    if (gemm.size(Role::k) > 0) {
      method.add(assembly, gemm, side ? &*side : nullptr);
    } else if (side) {
      add_stencil(assembly, gemm, {8, 1, 4}, &*side);
    } else {
      add_direct_gemm(assembly, gemm, false);
    }
  }
  if (side) side->add_last_kernel();
}

AddKernels for_each_gemm(const GemmMethod& method) {
  return [method](Assembly& assembly, const Problem& problem) {
    const std::vector<Gemm> gemms = gemms_of(problem);
    // A large stride makes hundreds, which can share a few kernels.
    if (gemms.size() > 8) assembly.stop_specialising();
    add_gemms(assembly, problem, gemms, method);
  };
}

AddKernels with_channel_padding(const GemmMethod& method) {
  return [method](Assembly& assembly, const Problem& problem) {
    const ChannelPadding padding = *ChannelPadding::of(problem);
    add_gemms(assembly, problem, {padding.add_copies(assembly)}, method);
  };
}

std::vector<Candidate> gemm_candidates(GpuBackend& device, const Problem& problem,
                                       size_t most_methods) {
  struct Offer {
    GemmMethod method;
    bool pads;
  };
  std::vector<Offer> offers;
  const std::vector<Gemm> gemms = gemms_of(problem);
  const auto has_less_k = [](const Gemm& a, const Gemm& b) {
    return a.size(Role::k) < b.size(Role::k);
  };
  const Gemm& longest = *std::max_element(gemms.begin(), gemms.end(), has_less_k);
  for (GemmMethod& method : gemm_methods(device.target(), longest)) {
    method.gathers_side =
        method.gathers_side && std::all_of(gemms.begin(), gemms.end(), [&](const Gemm& gemm) {
          return gemm.side_role == longest.side_role;
        });
    offers.push_back({std::move(method), false});
  }
  if (const std::optional<ChannelPadding> padding = ChannelPadding::of(problem)) {
    for (GemmMethod& method : gemm_methods(device.target(), padding->gemm())) {
      if (method.name.starts_with("direct")) continue;
      method.name += "-padded";
      method.estimate += copy_estimate(device.target(), padding->copied_bytes());
      offers.push_back({std::move(method), true});
    }
  }
  std::stable_sort(offers.begin(), offers.end(), [](const Offer& a, const Offer& b) {
    return a.method.estimate < b.method.estimate;
  });

  std::vector<Candidate> result;
  // The list cannot know whether TF32 will be allowed, so it has the best methods of both kinds.
  struct Shortlist {
    double best = INFINITY;
    size_t length = 0;
    bool has_versatile = false;
    std::set<std::string> families;
  } shortlists[2];

  const size_t most = device.target().compiles_slowly ? 1 : most_methods;
  for (const auto& [method, pads] : offers) {
    Shortlist& list = shortlists[method.rounds_to_tf32];
    list.best = std::min(list.best, method.estimate);
    const bool is_first_versatile = method.is_versatile && !std::exchange(list.has_versatile, true);
    const bool leads_family = list.families.insert(method.family).second && most > 1;
    const bool is_among_best = list.length++ < most || leads_family || is_first_versatile;
    const bool is_emulated = std::isinf(method.estimate);
    const bool is_worth_a_trial = most == SIZE_MAX || is_emulated ||
                                  (is_among_best && method.estimate <= hopeless_ratio * list.best);
    if (!is_worth_a_trial && !is_first_versatile) continue;
    const AddKernels add = pads ? with_channel_padding(method) : for_each_gemm(method);
    result.push_back(restricted(candidate(device, method.name, add), method, is_worth_a_trial));
  }
  const auto direct = [](Assembly& assembly, const Gemm& gemm, SideReducer*) {
    add_direct_gemm(assembly, gemm, false);
  };
  result.push_back(candidate(device, "direct", for_each_gemm({.add = direct})));
  return result;
}

}  // namespace

std::vector<Candidate> candidates(GpuBackend& device, const Problem& problem, size_t most_methods) {
  if (std::holds_alternative<Elementwise>(problem.root))
    return {candidate(device, "elementwise", add_elementwise)};
  if (std::holds_alternative<Fold>(problem.root)) return {candidate(device, "fold", add_fold)};
  if (std::holds_alternative<Indexing>(problem.root))
    return {candidate(device, "indexing", add_indexing)};
  if (const auto* composite = std::get_if<Composite>(&problem.root)) {
    std::vector<Candidate> found;
    for (const CompositeKernel& kernel : composite_kernels) {
      if (kernel.composite == composite->name && kernel.takes(device.target(), problem))
        found.push_back(candidate(device, kernel.name, kernel.add));
    }
    return found;
  }
  if (problem.multiplies()) return gemm_candidates(device, problem, most_methods);
  const auto reduction = [&](const char* name, bool may_split) {
    return candidate(device, name, [may_split](Assembly& assembly, const Problem& given) {
      add_reduction(assembly, given, may_split);
    });
  };
  return {reduction("reduction-split", true), reduction("reduction", false)};
}

Candidate row_candidate(GpuBackend& device, std::span<const Problem> chain) {
  const auto prepare = [&device, chain](const Problem& /*first*/,
                                        const Demands& demands) -> Prepared {
    Assembly assembly(device, chain, demands);
    add_rows(assembly, chain);
    return assembly.finish();
  };
  return {"ferry:row-wise", prepare, true};
}

}  // namespace ferry::core::gpu
