#include "backends/gpu/gemm/choices.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "backends/gpu/conv/depthwise.hpp"
#include "backends/gpu/conv/restating.hpp"
#include "backends/gpu/elementwise/streaming.hpp"
#include "backends/gpu/gemm/cost_model.hpp"
#include "backends/gpu/gemm/methods.hpp"
#include "base/bounded_cache.hpp"
#include "base/format.hpp"
#include "device/selector.hpp"

namespace ferry::core::gpu {
namespace {

/// A method whose estimate is over this many times the best one's is not worth tuning.
constexpr double hopeless_ratio = 2;

/// Compiling takes as long as thousands of runs that are so much slower than the best.
constexpr double bearable_ratio = 4, cycles_worth_no_compiling = 40000;

/// Of the multiprocessor that estimates are for.
constexpr double cycles_per_second = 1.75e9;
/// A rival that is not expected to be so many times as fast is not worth a round of compiling.
constexpr double least_gain = 1.1;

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
  return candidate;
}

/// With the columns along the result's memory, so that a thread's results are written together.
std::vector<Gemm> gemms_of(const Problem& problem) {
  std::vector<Gemm> gemms;
  for (const Contraction& contraction : contractions_of(problem)) {
    Gemm& gemm = gemms.emplace_back(problem, contraction);
    const auto pace = [&](Role role) { return gemm.epilogue.pace(gemm.loops_of(role).back()); };
    if (pace(Role::row) < pace(Role::column) && gemm.size(Role::column) > 1 && !gemm.partner_loop)
      gemm.transpose();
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

struct Offer {
  GemmMethod method;
  std::optional<Restating> restating = {};
  /// It is of the fusion root alone, and the epilogue takes a pass of its own.
  bool is_unfused = false;

  Candidate candidate(GpuBackend& device) const {
    const auto add = [offer = *this](Assembly& assembly, const Problem& problem) {
      const auto add_all = [&](const std::vector<Gemm>& gemms) {
        // A large stride makes hundreds, which can share a few kernels.
        if (gemms.size() > 8) assembly.stop_specialising();
        add_gemms(assembly, problem, gemms, offer.method);
      };
      if (!offer.restating) return add_all(gemms_of(problem));
      RestatedConvolution(problem, *offer.restating).add_kernels(assembly, add_all);
    };
    Candidate found = kernel_candidate(device, method.name + suffix(), add);
    found.fuses = !is_unfused;
    found.gathers_side = method.gathers_side && !is_unfused;
    return found;
  }

  std::string suffix() const {
    return (restating ? restating->suffix() : "") + (is_unfused ? "-unfused" : "");
  }
  bool splits_k() const { return method.name.find("-splitk") != std::string::npos; }
  /// Its kernels are the same however K is split.
  std::string kernel_name() const {
    return method.name.substr(0, method.name.find_last_not_of(splits_k() ? "0123456789" : "") + 1) +
           suffix();
  }
};

/// Those that suit the phase with the longest K.
std::vector<GemmMethod> methods_for(const GpuTarget& target, const std::vector<Gemm>& gemms,
                                    std::span<const Tile> tiles) {
  const Gemm& longest =
      *std::ranges::max_element(gemms, {}, [](const Gemm& gemm) { return gemm.size(Role::k); });
  std::vector<GemmMethod> methods = gemm_methods(target, longest, tiles);
  if (std::ranges::count(gemms, longest.side_role, &Gemm::side_role) < std::ssize(gemms)) {
    for (GemmMethod& method : methods) method.gathers_side = false;
  }
  return methods;
}

/// The likeliest to be fastest first. If any `tiles` are given, other tilings are left out.
std::vector<Offer> offers_for(const GpuTarget& target, const Problem& problem,
                              std::span<const Tile> tiles = {}) {
  std::vector<Offer> offers;
  for (GemmMethod& method : methods_for(target, gemms_of(problem), tiles))
    offers.push_back({std::move(method)});
  for (const Restating& restating : Restating::all_for(problem)) {
    const RestatedConvolution restated(problem, restating);
    for (GemmMethod& method : methods_for(target, restated.gemms(), tiles)) {
      if (method.tile.rows == 0) continue;
      method.estimate += copy_estimate(target, restated.copied_bytes());
      offers.push_back({std::move(method), restating});
    }
  }
  std::ranges::stable_sort(offers, {}, [](const Offer& offer) { return offer.method.estimate; });
  return offers;
}

/// Those that the stage's expression reads.
int64_t bytes_read_by(const Stage& stage) {
  Expr expr = stage.expr;
  int64_t bytes = 0;
  for (const int input : drop_unused_inputs(expr)) bytes += stage.inputs[input].distinct_bytes();
  return bytes;
}

/// The same for the fusion root alone. None if that is all there is to the problem.
std::vector<Offer> unfused_offers_for(const GpuTarget& target, const Problem& problem) {
  const Problem alone = root_alone(problem);
  double passes = 0;
  if (!problem.epilogue.expr.is_just(ScalarOp::root) || alone.outputs != problem.outputs) {
    int64_t moved = alone.outputs[0].distinct_bytes() + bytes_read_by(problem.epilogue);
    for (const Operand& output : problem.outputs) moved += output.distinct_bytes();
    passes += copy_estimate(target, moved / 2);
  }
  if (problem.side)
    passes += copy_estimate(target, bytes_read_by(SidePass(problem).problem.prologues[0]) / 2);
  if (passes == 0) return {};
  std::vector<Offer> offers = offers_for(target, alone);
  for (Offer& offer : offers) {
    offer.is_unfused = true;
    offer.method.estimate += passes;
  }
  return offers;
}

/// In the order in which they deserve a trial. Like methods have like errors in their estimates, so
/// each is marked down for those like it that come before it.
std::vector<Offer> with_variety(std::vector<Offer> offers) {
  constexpr double per_relative = 1.04, per_twin = 1.1;
  std::map<std::string, int> families, kernels;
  std::multimap<double, Offer> ranked;
  for (Offer& offer : offers) {
    const Tile& tile = offer.method.tile;
    const std::string family = offer.method.family + offer.suffix();
    const int twins =
        tile.rows > 0 ? kernels[fmt::format("{} {} {}", family, tile.rows, tile.columns)]++ : 0;
    const int relatives = twins > 0 ? families[family] : families[family]++;
    const double rank =
        offer.method.estimate * std::pow(per_relative, relatives) * std::pow(per_twin, twins);
    ranked.emplace(rank, std::move(offer));
  }
  offers.clear();
  for (auto& entry : ranked) offers.push_back(std::move(entry.second));
  return offers;
}

/// The first of them that the demands allow. An epilogue can cost far more than the model thinks,
/// so a fusion has to beat this.
Candidate long_shot(GpuBackend& device, const std::vector<Offer>& unfused) {
  const auto prepare = [&device, unfused](const Problem& problem, const Demands& demands) {
    Prepared prepared;
    for (const Offer& offer : unfused) {
      prepared = restricted(offer.candidate(device), offer.method, true).prepare(problem, demands);
      if (std::holds_alternative<RunnablePtr>(prepared)) break;
    }
    return prepared;
  };
  const double cycles = unfused[0].method.estimate + copy_estimate(device.target(), 0);
  return {.name = "ferry:unfused",
          .prepare = prepare,
          .least_seconds = least_gain * cycles / cycles_per_second};
}

Candidate last_resort(GpuBackend& device) {
  const auto direct = [](Assembly& assembly, const Gemm& gemm, SideReducer*) {
    add_direct_gemm(assembly, gemm, false);
  };
  return Offer{{.name = "direct", .add = direct}}.candidate(device);
}

/// What is the same for one layer at all sizes.
std::string layer_key(GpuBackend& device, const Problem& problem, const Demands& demands) {
  Key key;
  key.add(static_cast<void*>(&device), demands.allow_tf32, problem.root.index(),
          problem.epilogue.expr, problem.side.has_value());
  if (const auto* op = std::get_if<Convolution>(&problem.root))
    key.add(op->direction, op->weight, op->stride, op->groups);
  for (const Stage& prologue : problem.prologues) {
    key.add(prologue.expr, prologue.is_invariant ? prologue.shape : Shape());
    for (const Operand& input : prologue.inputs) key.add(memory_order(input.layout));
  }
  return key.bytes();
}

/// What other sizes of a layer have had compiled.
struct Compiled {
  std::set<std::string> kernels;
  std::vector<Tile> tiles;
};

double beyond_launch(const GpuTarget& target, const Offer& offer) {
  return offer.method.estimate - copy_estimate(target, 0);
}

/// The best of the compiled ones, if it is near enough to the floor that none could outbid it.
/// Finding that out is far quicker than listing them all.
std::vector<Offer> good_enough(const GpuTarget& target, const Problem& problem,
                               const Compiled& compiled) {
  if (compiled.tiles.empty()) return {};
  const double bearable =
      bearable_ratio * least_estimate(target, gemms_of(problem)[0]) + cycles_worth_no_compiling;
  std::vector<Offer> offers = offers_for(target, problem, compiled.tiles);
  std::erase_if(offers, [&](const Offer& offer) {
    return beyond_launch(target, offer) > bearable ||
           !compiled.kernels.contains(offer.kernel_name());
  });
  return offers;
}

/// The compiled ones that are not far behind first, and then large tiles, since a first choice has
/// to serve larger sizes too.
std::vector<Offer> by_merit(const GpuTarget& target, const Problem& problem, const Demands& demands,
                            const Compiled& compiled) {
  std::vector<Offer> offers = offers_for(target, problem);
  std::erase_if(offers, [&](const Offer& offer) {
    return offer.method.rounds_to_tf32 && !demands.allow_tf32;
  });
  const double best = offers.at(0).method.estimate;
  std::multimap<std::pair<int, int>, Offer, std::greater<>> ranked;
  for (Offer& offer : offers) {
    const bool is_compiled = compiled.kernels.contains(offer.kernel_name());
    const double bearable =
        is_compiled ? bearable_ratio * best + cycles_worth_no_compiling : 1.5 * best;
    const Tile& tile = offer.method.tile;
    std::pair merit(offer.splits_k() ? 1 : 2, std::min(tile.rows * tile.columns, 128 * 128));
    if (is_compiled) merit = {3, 0};
    if (!(beyond_launch(target, offer) <= bearable)) merit = {0, 0};
    ranked.emplace(merit, std::move(offer));
  }
  offers.clear();
  for (auto& entry : ranked) offers.push_back(std::move(entry.second));
  return offers;
}

}  // namespace

std::vector<Candidate> gemm_candidates(GpuBackend& device, const Problem& problem,
                                       size_t most_methods) {
  std::vector<Candidate> result;
  // The list cannot know whether TF32 will be allowed, so it has the best methods of both kinds.
  struct Shortlist {
    double best = INFINITY;
    size_t length = 0;
    bool has_versatile = false;
  } shortlists[2];

  const size_t most = device.target().compiles_slowly ? 1 : most_methods;
  std::vector<Offer> offers = offers_for(device.target(), problem);
  const std::vector<Offer> unfused = unfused_offers_for(device.target(), problem);
  double best_fused[] = {INFINITY, INFINITY};
  for (const Offer& offer : offers) {
    double& best = best_fused[offer.method.rounds_to_tf32];
    best = std::min(best, offer.method.estimate);
  }
  std::ranges::copy_if(unfused, std::back_inserter(offers), [&](const Offer& offer) {
    return offer.method.estimate < best_fused[offer.method.rounds_to_tf32];
  });
  std::ranges::stable_sort(offers, {}, [](const Offer& offer) { return offer.method.estimate; });
  for (const Offer& offer : with_variety(std::move(offers))) {
    const GemmMethod& method = offer.method;
    Shortlist& list = shortlists[method.rounds_to_tf32];
    list.best = std::min(list.best, method.estimate);
    const bool is_first_versatile = method.is_versatile && !std::exchange(list.has_versatile, true);
    const bool is_emulated = std::isinf(method.estimate);
    const bool is_worth_a_trial =
        most == SIZE_MAX || is_emulated ||
        (method.estimate <= hopeless_ratio * list.best && list.length++ < most);
    if (!is_worth_a_trial && !is_first_versatile) continue;
    result.push_back(restricted(offer.candidate(device), method, is_worth_a_trial));
  }
  if (!unfused.empty()) result.push_back(long_shot(device, unfused));
  result.push_back(last_resort(device));
  return result;
}

std::vector<Candidate> gemm_candidates_for_any_size(GpuBackend& device,
                                                    const CandidateSource& others) {
  static auto& by_layer = *new BoundedCache<Compiled>(1024);
  const auto choose = [&device, others](const Problem& problem,
                                        const Demands& demands) -> Prepared {
    const std::string key = layer_key(device, problem, demands);
    Compiled compiled = by_layer.find(key);
    for (const bool lists_all : {false, true}) {
      for (const Offer& offer : lists_all ? by_merit(device.target(), problem, demands, compiled)
                                          : good_enough(device.target(), problem, compiled)) {
        Prepared prepared = prepare_candidate(offer.candidate(device), problem, demands, others);
        if (std::holds_alternative<Refusal>(prepared)) continue;
        if (compiled.kernels.insert(offer.kernel_name()).second) {
          compiled.tiles.push_back(offer.method.tile);
          by_layer.insert(key, compiled);
        }
        return prepared;
      }
    }
    return Refusal{"no tiling takes it"};
  };
  return {{"", choose, true, true}, last_resort(device)};
}

}  // namespace ferry::core::gpu
