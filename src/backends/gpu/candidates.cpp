#include "backends/gpu/candidates.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "backends/gpu/attention/flash_attention.hpp"
#include "backends/gpu/attention/spans.hpp"
#include "backends/gpu/conv/channel_padding.hpp"
#include "backends/gpu/conv/depthwise.hpp"
#include "backends/gpu/elementwise/streaming.hpp"
#include "backends/gpu/gemm/blockwise.hpp"
#include "backends/gpu/gemm/methods.hpp"
#include "backends/gpu/indexing/indexing.hpp"
#include "backends/gpu/indexing/resampling.hpp"
#include "backends/gpu/reduce/row_wise.hpp"
#include "base/bounded_cache.hpp"
#include "device/slice_update.hpp"
#include "ir/attention.hpp"
#include "ir/quantised.hpp"
#include "ir/resampling.hpp"

namespace ferry::core::gpu {
namespace {

/// A method whose estimate is over this many times the best one's is not worth tuning.
constexpr double hopeless_ratio = 2;

/// Compiling takes as long as thousands of runs that each lose this much.
constexpr double cycles_worth_no_compiling = 40000;

using AddKernels = std::function<void(Assembly&, const Problem&)>;

struct CompositeKernel {
  std::string_view composite;
  const char* name;
  /// If no kernel does, the composite is decomposed. It must be cheap, as each call asks.
  bool (*takes)(const GpuTarget&, const Problem&);
  void (*add)(Assembly&, const Problem&);
};

bool takes_any(const GpuTarget& /*target*/, const Problem& /*problem*/) { return true; }

constexpr CompositeKernel composite_kernels[] = {
    {Attention::forward, "flash-attention", takes_attention, add_attention},
    {Attention::backward, "flash-attention", takes_attention, add_attention_gradients},
    {Attention::bias_backward, "flash-attention", takes_attention, add_attention_bias_gradient},
    {Attention::survey, "spans", takes_any, add_attention_spans},
    {BlockwiseProduct::name, "blockwise", takes_blockwise_product, add_blockwise_product},
    {Resampling::name, "resampling", takes_any, add_resampling}};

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

struct Offer {
  GemmMethod method;
  bool pads;

  AddKernels kernels() const { return pads ? with_channel_padding(method) : for_each_gemm(method); }
  /// Its kernels are the same however K is split.
  std::string kernel_name() const {
    const size_t split = method.name.find("-splitk");
    return split == std::string::npos
               ? method.name
               : method.name.substr(0, split) + (pads ? "-padded-splitk" : "-splitk");
  }
};

/// The likeliest to be fastest first.
std::vector<Offer> offers_for(GpuBackend& device, const Problem& problem) {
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
  return offers;
}

Candidate last_resort(GpuBackend& device) {
  const auto direct = [](Assembly& assembly, const Gemm& gemm, SideReducer*) {
    add_direct_gemm(assembly, gemm, false);
  };
  return candidate(device, "direct", for_each_gemm({.add = direct}));
}

/// What is the same for one layer at all sizes.
std::string layer_key(GpuBackend& device, const Problem& problem) {
  Key key;
  key.add(static_cast<void*>(&device), problem.root.index(), problem.epilogue.expr,
          problem.side.has_value());
  if (const auto* op = std::get_if<Convolution>(&problem.root))
    key.add(op->direction, op->weight, op->stride, op->groups);
  for (const Stage& prologue : problem.prologues) {
    key.add(prologue.expr, prologue.is_invariant ? prologue.shape : Shape());
    for (const Operand& input : prologue.inputs) key.add(memory_order(input.layout));
  }
  return key.bytes();
}

std::vector<Candidate> gemm_candidates(GpuBackend& device, const Problem& problem,
                                       size_t most_methods) {
  std::vector<Candidate> result;
  // The list cannot know whether TF32 will be allowed, so it has the best methods of both kinds.
  struct Shortlist {
    double best = INFINITY;
    size_t length = 0;
    bool has_versatile = false;
    std::set<std::string> families;
  } shortlists[2];

  const size_t most = device.target().compiles_slowly ? 1 : most_methods;
  for (const Offer& offer : offers_for(device, problem)) {
    const GemmMethod& method = offer.method;
    Shortlist& list = shortlists[method.rounds_to_tf32];
    list.best = std::min(list.best, method.estimate);
    const bool is_first_versatile = method.is_versatile && !std::exchange(list.has_versatile, true);
    const bool leads_family = list.families.insert(method.family).second && most > 1;
    const bool is_among_best = list.length++ < most || leads_family || is_first_versatile;
    const bool is_emulated = std::isinf(method.estimate);
    const bool is_worth_a_trial = most == SIZE_MAX || is_emulated ||
                                  (is_among_best && method.estimate <= hopeless_ratio * list.best);
    if (!is_worth_a_trial && !is_first_versatile) continue;
    result.push_back(
        restricted(candidate(device, method.name, offer.kernels()), method, is_worth_a_trial));
  }
  result.push_back(last_resort(device));
  return result;
}

}  // namespace

std::vector<Candidate> candidates(GpuBackend& device, const Problem& problem, size_t most_methods) {
  if (std::holds_alternative<Elementwise>(problem.root))
    return {candidate(device, "elementwise", add_elementwise)};
  if (std::holds_alternative<Fold>(problem.root)) return {candidate(device, "fold", add_fold)};
  if (std::holds_alternative<Indexing>(problem.root))
    return {candidate(device, "indexing", add_indexing)};
  if (std::holds_alternative<SliceUpdate>(problem.root))
    return {slice_update_candidate(device, candidate(device, "slice-update", add_slice_writer))};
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

bool has_kernel_for(std::string_view composite) {
  return std::ranges::count(composite_kernels, composite, &CompositeKernel::composite) > 0;
}

std::vector<Candidate> gemm_candidates_for_any_size(GpuBackend& device, const Problem& problem) {
  static auto& used = *new BoundedCache<std::set<std::string>>(1024);
  const auto choose = [&device](const Problem& given, const Demands& demands) -> Prepared {
    std::vector<Offer> offers = offers_for(device, given);
    std::erase_if(offers, [&](const Offer& offer) {
      return offer.method.rounds_to_tf32 && !demands.allow_tf32;
    });
    const std::string key = layer_key(device, given);
    std::set<std::string> names = used.find(key);
    const double best = offers.at(0).method.estimate;
    // A first choice has to serve larger sizes too, for which a large tile is the best.
    const auto merit = [&](const Offer& offer) {
      const double excess = offer.method.estimate - copy_estimate(device.target(), 0);
      const bool is_compiled = names.contains(offer.kernel_name());
      const double bearable = is_compiled ? 4 * best + cycles_worth_no_compiling : 1.5 * best;
      if (!(excess <= bearable)) return std::pair(0, int64_t{0});
      const bool is_whole = offer.kernel_name() == offer.method.name;
      if (is_compiled) return std::pair(3, int64_t{0});
      return std::pair(is_whole ? 2 : 1, std::min<int64_t>(offer.method.tile_area, 128 * 128));
    };
    std::multimap<std::pair<int, int64_t>, const Offer*, std::greater<>> by_merit;
    for (const Offer& offer : offers) by_merit.emplace(merit(offer), &offer);
    for (const auto& entry : by_merit) {
      const Offer& offer = *entry.second;
      Candidate chosen = candidate(device, offer.method.name, offer.kernels());
      chosen.gathers_side = offer.method.gathers_side;
      Prepared prepared = prepare_candidate(
          chosen, given, demands, [&](const Problem& part) { return candidates(device, part); });
      if (std::holds_alternative<Refusal>(prepared)) continue;
      if (names.insert(offer.kernel_name()).second) used.insert(key, names);
      return prepared;
    }
    return Refusal{"no tiling takes it"};
  };
  if (device.target().compiles_slowly) return candidates(device, problem);
  return {{"", choose, true, true}, last_resort(device)};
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
