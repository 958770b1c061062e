#include "compile/plan_cache.hpp"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "base/interruption.hpp"
#include "compile/dispatch.hpp"
#include "compile/preparing.hpp"
#include "compile/profile.hpp"
#include "ir/printing.hpp"
#include "platform/environment.hpp"
#include "platform/stopwatch.hpp"

namespace ferry::core {

/// The variants that have one structure.
struct PlanCache::Family {
  const Backend& device;
  const Demands demands;
  /// The first one's, with whose constants the others' are compared.
  const Graph graph;

  std::mutex mutex = {};
  Lifted lifted = {};
  std::vector<std::shared_ptr<const Structure>> structures = {};
};

struct PlanCache::Ready {
  Ready(const Variant& variant, const Structure& structure, const std::vector<Group>& groups,
        bool hot)
      : plan(variant.device, structure, groups, demands_for(variant, hot)),
        lifted(structure.lifted()),
        is_hot(hot) {
    for (const Schedule::Step& step : plan.schedule().steps())
      seconds += least_seconds(variant.device, step.problems->front());
  }

  static Demands demands_for(const Variant& variant, bool is_hot) {
    Demands demands = variant.demands;
    demands.recurs = true;
    demands.sizes_vary = !is_hot;
    return demands;
  }

  Plan plan;
  const Lifted lifted;
  const bool is_hot;
  double seconds = 0;  ///< The least that a run can take.
};

/// What changes in a variant. The cache's mutex guards it.
struct PlanCache::Progress {
  std::mutex making;  ///< Held while a plan is made.
  std::shared_ptr<Ready> ready;
  Lifted changed;
  /// Of each source in the last call, and whether that differed from the call before.
  std::vector<std::pair<uint64_t, bool>> identities;
  uint64_t calls = 0, last_call = 0;
  bool is_being_tuned = false;

  /// A captured tensor that is replaced now and then stays a weight, with its packed form.
  void note_changes(const Call& call, std::span<const SourceValue> sources) {
    const Graph& graph = call.variant->graph;
    for (const auto& [node, expr] : call.replacements)
      changed.add_differences(node, *graph.nodes()[node].as<Map>()->expr, *expr);
    identities.resize(sources.size());
    for (int place = 0; place < std::ssize(sources); ++place) {
      auto& [identity, had_changed] = identities[place];
      const bool has_changed = calls > 0 && identity != sources[place].identity;
      identity = sources[place].identity;
      if (std::exchange(had_changed, has_changed) && has_changed &&
          graph.nodes()[graph.sources()[place]].kind == SourceKind::captured) {
        changed.tensors.insert(place);
      }
    }
  }
};

namespace {

constexpr size_t families_kept = 16, structures_kept = 4;
/// How many of a function's structures have their first sizes tuned at once.
constexpr int hot_starts = 4;
/// A CPU's kernels are quick to make again, and oneDNN's hold their own code.
size_t variants_kept(const Backend& device) { return device.is_host() ? 16 : 64; }
/// For loop-invariant products that only the plan of one cold size has a use for.
int64_t unshared_bytes_kept(const Backend& device) { return (device.is_host() ? 4 : 64) << 20; }

uint64_t hash_of_sizes(const Graph& graph) {
  uint64_t hash = graph.outputs().size();
  for (const Node& node : graph.nodes()) {
    uint64_t own = node.result.layout.offset;
    for (const int64_t size : node.result.shape()) own = own * 1000003 + size;
    hash = mix_bits(hash + own);
  }
  return hash;
}

const Expr& expr_of(const Graph& graph, int node) { return *graph.nodes()[node].as<Map>()->expr; }

/// As kernels read it.
int64_t bits_of(const Instruction& constant) {
  if (compute_type(constant.dtype) != DType::f32) return constant.payload;
  return std::bit_cast<uint32_t>(static_cast<float>(constant.real()));
}

void add_numbers(std::vector<SourceValue>& sources, const PlanCache::Call& call,
                 const Lifted& lifted) {
  auto replacement = call.replacements.begin();
  for (const auto& [node, instruction] : lifted.numbers) {
    while (replacement != call.replacements.end() && replacement->node < node) ++replacement;
    const bool is_replaced = replacement != call.replacements.end() && replacement->node == node;
    const Expr& expr = is_replaced ? *replacement->expr : expr_of(call.variant->graph, node);
    sources.push_back({.bits = bits_of(expr.code[instruction])});
  }
}

std::string describe_arguments(const Graph& graph) {
  std::vector<std::string> all;
  for (const int source : graph.sources()) {
    const Node& node = graph.nodes()[source];
    if (node.kind == SourceKind::argument) all.push_back(describe(node.result));
  }
  return fmt::format("({})", fmt::join(all, ", "));
}

std::string describe_change(const Graph& graph, const Lifted& changed, const Lifted& known) {
  for (const int place : changed.tensors) {
    if (known.tensors.contains(place)) continue;
    return fmt::format("a captured tensor, {}, keeps changing and is now an argument",
                       describe(graph.nodes()[graph.sources()[place]].result));
  }
  for (const Constant& number : changed.numbers) {
    if (known.numbers.contains(number)) continue;
    return fmt::format("a number in {} has changed and is now an argument",
                       describe(expr_of(graph, number.node)));
  }
  return "its sizes are worth tuning for";
}

/// Where a graph first differs from one that came before.
std::string describe_difference(const Graph& graph, const Graph& earlier) {
  const auto kind_of = [](const Node& node) {
    return node.primitive ? node.primitive->index() : -1;
  };
  const auto [ours, theirs] =
      std::ranges::mismatch(graph.nodes(), earlier.nodes(), [&](const Node& a, const Node& b) {
        const Map *first = a.as<Map>(), *second = b.as<Map>();
        return kind_of(a) == kind_of(b) && a.inputs == b.inputs &&
               a.result.dtype == b.result.dtype &&
               (first == nullptr || are_alike(*first->expr, *second->expr));
      });
  if (ours == graph.nodes().end() && theirs == earlier.nodes().end())
    return "its ranks, its axes of size one, its results or the settings are new";
  if (ours == graph.nodes().end()) return "it has fewer operations than before";
  return fmt::format(
      "it differs from operation {} on, which is {} {}", ours - graph.nodes().begin(),
      ours->primitive ? describe(*ours->primitive) + " to" : "a source of", describe(ours->result));
}

}  // namespace

PlanCache::Call PlanCache::call_of(Backend& device, const Demands& demands, Graph graph) {
  const uint64_t hash = hash_of_sizes(graph);
  const Lock lock(mutex_);
  for (const std::shared_ptr<const Variant>& known : variants_) {
    if (known->hash != hash || &known->device != &device || known->demands != demands ||
        !are_alike(known->graph, graph)) {
      continue;
    }
    Call call{known};
    for (int node = 0; node < std::ssize(graph.nodes()); ++node) {
      const Map* map = graph.nodes()[node].as<Map>();
      if (map != nullptr && *map->expr != expr_of(known->graph, node))
        call.replacements.push_back({node, map->expr});
    }
    return call;
  }
  variants_.emplace_back(
      new Variant{device, demands, std::move(graph), hash, std::make_shared<Progress>()});
  variants_.back()->progress->last_call = calls_;
  return {variants_.back()};
}

std::shared_ptr<Plan> PlanCache::plan_for(const Call& call, std::vector<SourceValue>& sources) {
  const std::shared_ptr<Ready> ready = ready_for(call, sources);
  add_numbers(sources, call, ready->lifted);
  return {ready, &ready->plan};
}

bool PlanCache::has_grown_hot(const Variant& variant) const {
  const Progress& progress = *variant.progress;
  const double seconds = progress.calls * progress.ready->seconds;
  // On the CPU tuning gains little, and stalls a call for the time of many.
  if (variant.device.is_host())
    return seconds >= 0.1 && progress.calls >= 8 && 2 * progress.calls > calls_;
  return seconds >= 0.5 || calls_in_a_row_ >= 100;
}

std::shared_ptr<PlanCache::Ready> PlanCache::ready_for(const Call& call,
                                                       std::span<const SourceValue> sources) {
  const Variant& variant = *call.variant;
  Progress& progress = *variant.progress;
  // The bits must not depend on how many calls came before, and a profile is of the tuned kernels.
  bool must_be_hot = variant.demands.deterministic || Profile::current() != nullptr;
  std::shared_ptr<Ready> ready;
  const auto serves = [&] {
    ready = progress.ready;
    return ready && ready->lifted.includes(progress.changed) && (ready->is_hot || !must_be_hot);
  };
  {
    const Lock lock(mutex_);
    progress.note_changes(call, sources);
    ++progress.calls;
    progress.last_call = ++calls_;
    calls_in_a_row_ = std::exchange(last_called_, &variant) == &variant ? calls_in_a_row_ + 1 : 1;
    if (serves()) {
      if (ready->is_hot || progress.is_being_tuned || !has_grown_hot(variant)) return ready;
      // The other callers carry on with the plan that there is.
      must_be_hot = progress.is_being_tuned = true;
    }
  }
  const Lock making(progress.making);
  Lifted changed;
  {
    const Lock lock(mutex_);
    if (serves()) return ready;
    changed = progress.changed;
  }
  try {
    ready = new_plan(variant, changed, ready.get(), must_be_hot);
  } catch (const Interruption&) {
    const Lock lock(mutex_);
    progress.is_being_tuned = false;
    throw;
  }
  std::vector<std::shared_ptr<const void>> dropped;
  const Lock lock(mutex_);
  dropped.push_back(std::exchange(progress.ready, ready));
  evict(variant, dropped);
  return ready;
}

std::shared_ptr<PlanCache::Ready> PlanCache::new_plan(const Variant& variant, const Lifted& changed,
                                                      const Ready* old, bool is_hot) {
  const Preparing preparing;
  const Stopwatch watch;
  const Graph& graph = variant.graph;
  std::string reason =
      old != nullptr ? describe_change(graph, changed, old->lifted) : "its sizes are new";
  is_hot = is_hot || (old != nullptr && old->is_hot);
  std::shared_ptr<Family> family;
  {
    const Lock lock(mutex_);
    const auto found = std::ranges::find_if(families_, [&](const std::shared_ptr<Family>& known) {
      return &known->device == &variant.device && known->demands == variant.demands &&
             have_one_structure(known->graph, graph);
    });
    if (found != families_.end()) {
      family = *found;
    } else {
      reason = families_.empty() ? "it is the first call"
                                 : describe_difference(graph, families_.back()->graph);
      // A program's first sizes are likely to be its usual ones, and a GPU gains much by tuning.
      if (!variant.device.is_host()) is_hot = is_hot || hot_starts_++ < hot_starts;
      if (families_.size() == families_kept) families_.erase(families_.begin());
      family = families_.emplace_back(new Family{variant.device, variant.demands, graph});
    }
  }
  bool was_fused = is_hot;
  std::shared_ptr<Ready> ready;
  if (is_hot) {
    const Structure structure(graph, changed, target_of(variant.device),
                              variant.device.memory_bytes(), Structure::Sizes::traced);
    ready = std::make_shared<Ready>(variant, structure, structure.groups(), true);
  } else {
    ready = plan_for_any_size(*family, variant, changed, was_fused);
  }
  if (logs("compile")) {
    log_line("compile",
             fmt::format("a plan for {} on {}, since {}: {} kernels {}, {}, in {:.4f} s",
                         describe_arguments(graph), variant.device.name(), reason,
                         ready->plan.schedule().steps().size(),
                         is_hot ? "for just these sizes" : "for any size",
                         was_fused ? "fused anew" : "as they were fused", watch.seconds()));
  }
  if (was_fused && logs("graph")) log_line("graph", "\n" + listing(graph));
  return ready;
}

std::shared_ptr<PlanCache::Ready> PlanCache::plan_for_any_size(Family& family,
                                                               const Variant& variant,
                                                               Lifted changed, bool& was_fused) {
  const Graph& graph = variant.graph;
  for (int node = 0; node < std::ssize(graph.nodes()); ++node) {
    if (graph.nodes()[node].as<Map>() != nullptr)
      changed.add_differences(node, expr_of(graph, node), expr_of(family.graph, node));
  }
  std::vector<std::shared_ptr<const Structure>> structures;
  {
    const Lock lock(family.mutex);
    if (family.lifted.add(changed)) family.structures.clear();
    changed = family.lifted;
    structures = family.structures;
  }
  for (const std::shared_ptr<const Structure>& structure : structures) {
    if (const auto groups = structure->groups_for(graph))
      return std::make_shared<Ready>(variant, *structure, *groups, false);
  }
  was_fused = true;
  const auto structure = std::make_shared<Structure>(graph, changed, target_of(variant.device), 0,
                                                     Structure::Sizes::any);
  {
    const Lock lock(family.mutex);
    if (family.structures.size() == structures_kept) family.structures.pop_back();
    // Another thread may have lifted more in the meantime.
    if (!changed.add(family.lifted)) family.structures.insert(family.structures.begin(), structure);
  }
  return std::make_shared<Ready>(variant, *structure, structure->groups(), false);
}

void PlanCache::evict(const Variant& kept, std::vector<std::shared_ptr<const void>>& dropped) {
  const auto worth = [&](const std::shared_ptr<const Variant>& variant) {
    const Progress& progress = *variant->progress;
    return std::tuple(variant.get() == &kept, progress.ready && progress.ready->is_hot,
                      progress.last_call);
  };
  std::ranges::sort(variants_, std::greater(), worth);
  size_t count = 1;
  for (int64_t unshared = 0; count < std::min(variants_.size(), variants_kept(kept.device));
       ++count) {
    const std::shared_ptr<Ready>& ready = variants_[count]->progress->ready;
    if (ready && !ready->is_hot) unshared += ready->plan.unshared_bytes();
    // The plan before this one may be all that holds the weights that this one is about to share.
    if (unshared > unshared_bytes_kept(kept.device) && count > 1) break;
  }
  for (; variants_.size() > count; variants_.pop_back()) {
    dropped.push_back(std::move(variants_.back()->progress->ready));
    dropped.push_back(std::move(variants_.back()));
  }
}

}  // namespace ferry::core
