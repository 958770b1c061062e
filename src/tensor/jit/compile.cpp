#include "ferry/compile.hpp"

#include <algorithm>

#include "base/bounded_cache.hpp"
#include "compile/profile.hpp"
#include "ferry/autocast.hpp"
#include "ir/printing.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/diagnostics/bad_indices.hpp"
#include "tensor/diagnostics/layer_scope.hpp"
#include "tensor/diagnostics/nan_search.hpp"
#include "tensor/jit/deferred.hpp"
#include "tensor/jit/traced_call.hpp"
#include "tensor/modes.hpp"
#include "tensor/ops/random.hpp"

namespace ferry {
namespace {

using core::PlanCache;
using detail::Invocation;
using Tensors = std::vector<Tensor>;

constexpr size_t signatures_kept = 64;

/// What a dense tensor looks like once it is copied to the start of a buffer.
core::Operand from_start(core::Operand operand) {
  operand.layout.offset = 0;
  return operand;
}

template <class Visit>
class TensorVisitor final : public detail::Visitor {
 public:
  explicit TensorVisitor(Visit visit, core::Key* key = nullptr) : visit_(visit), key_(key) {}

  void tensor(Tensor& x) override { visit_(x); }
  void bytes(const void* start, size_t count) override {
    for (size_t i = 0; key_ != nullptr && i < count; ++i)
      key_->add(static_cast<const char*>(start)[i]);
  }

 private:
  Visit visit_;
  core::Key* key_;
};

/// Dense, since a GPU copies it as one block, and a CPU's convolutions and pools lose more on gaps
/// than the copy costs. The CPU reads it where it is, however that is aligned.
Tensor as_argument(const Tensor& x) {
  require_value(x, "pass a tensor to a compiled function");
  return densely(evaluated(x));
}

/// The arguments of a call, and all that tells which graph it is likely to make.
struct Signature {
  Signature(Invocation& invocation, bool has_numbers) {
    key.add(demands, Autocast::current(), ForcedTestMode::is_in_force(),
            static_cast<const void*>(&typeid(invocation)));
    TensorVisitor visitor(
        [&](Tensor& x) {
          if (x.elements() > 0) tensors.push_back(x = as_argument(x));
          const detail::TensorData& data = Internals::data(x);
          key.add(static_cast<void*>(data.device), from_start(data.operand));
        },
        has_numbers ? &key : nullptr);
    invocation.visit_arguments(visitor);
  }

  core::Demands demands = current_demands();
  core::Key key;
  Tensors tensors;  ///< Without the empty ones.
};

void call_on_placeholders(Invocation& invocation, Trace& trace, bool names_layers) {
  TensorVisitor visitor([&](Tensor& x) {
    const detail::TensorData& data = Internals::data(x);
    if (x.elements() > 0) x = trace.add_input(*data.device, from_start(data.operand), x);
  });
  invocation.visit_arguments(visitor);
  if (!names_layers) return invocation.call();
  const LayerScope::Wanted wanted;
  const detail::Fields model = invocation.fields();
  const LayerScope scope(model);
  invocation.call();
}

/// How a pure function's call is made without the function.
struct Replay {
  std::vector<core::Replacement> replacements;
  std::vector<Trace::Source> sources;  ///< Without the arguments' tensors.
  std::vector<Trace::ModeUse> modes;
  int bad_index_source = -1;  ///< It is another cell on each thread.
  /// With a stand-in for each tensor.
  std::shared_ptr<const void> result;
  /// For each of those: its place among the outputs and then the arguments, or else its value.
  std::vector<std::pair<int, Tensor>> tensors;
};

/// What was traced for a signature.
struct Recording {
  std::weak_ptr<const PlanCache::Variant> variant;
  Trace::Blocks blocks = {};
  std::optional<Replay> replay = {};
};

std::shared_ptr<const Trace::Block> with_replacements(Trace::Block block,
                                                      std::span<const core::Replacement> all) {
  const auto from = [&](int node) {
    return std::ranges::lower_bound(all, node, {}, &core::Replacement::node);
  };
  block.replacements.assign(from(block.first), from(block.end));
  return std::make_shared<Trace::Block>(std::move(block));
}

/// Nothing that it keeps holds this call's arguments or results.
Replay replay_of(Invocation& invocation, Trace& trace, const PlanCache::Call& call, int results) {
  Replay replay{call.replacements, trace.sources(), trace.modes()};
  for (Trace::Source& source : replay.sources) {
    if (source.kind == core::SourceKind::argument) source.tensor = {};
    if (source.cell && is_bad_index_cell(*source.cell))
      replay.bad_index_source = static_cast<int>(&source - replay.sources.data());
  }
  const std::shared_ptr<const void> whole = invocation.copy_of_result();
  const Tensor stand_in = zeros({0});
  TensorVisitor visitor([&](Tensor& x) {
    if (const std::optional<int> place = trace.place_of(x)) {
      replay.tensors.emplace_back(*place >= 0 ? *place : results + ~*place, Tensor());
    } else {
      replay.tensors.emplace_back(-1, x);
    }
    x = stand_in;
  });
  invocation.visit_result(visitor);
  replay.result = invocation.copy_of_result();
  invocation.set_result(whole.get());
  return replay;
}

/// Notes that the word may now hold a bad index, and on the host, where the call has ended, throws
/// it.
void after_run(core::Backend& device, std::span<const Trace::Source> sources) {
  const auto sets_word = [](const Trace::Source& source) {
    return source.is_set && is_bad_index_cell(*source.cell);
  };
  if (std::ranges::any_of(sources, sets_word)) expect_bad_index(device);
  if (device.is_host()) throw_bad_index(device);
}

}  // namespace

struct detail::Plans::Cache {
  PlanCache plans;
  core::BoundedCache<std::shared_ptr<const Recording>> recordings{signatures_kept};
  std::atomic<size_t> latest_nodes = 0;

  void replay(Invocation& invocation, const Signature& signature, const Replay& replay,
              const std::shared_ptr<const PlanCache::Variant>& variant) {
    core::Backend& device = variant->device;
    std::vector<Trace::Source> sources = replay.sources;
    for (size_t i = 0; i < signature.tensors.size(); ++i) {
      sources[i].tensor = signature.tensors[i];
      sources[i].offset = Internals::data(sources[i].tensor).first_element().offset;
    }
    if (replay.bad_index_source >= 0)
      sources[replay.bad_index_source].cell = Internals::data(bad_index_cell(device));
    for (Trace::Source& source : sources) {
      if (source.draws > 0) source.position = take_random_numbers(device, source.draws);
    }
    Tensors places = run_traced(plans, {variant, replay.replacements}, sources);
    places.insert(places.end(), signature.tensors.begin(), signature.tensors.end());
    auto next = replay.tensors.begin();
    TensorVisitor visitor([&](Tensor& x) {
      const auto& [place, fixed] = *next++;
      x = place >= 0 ? places[place] : fixed;
    });
    invocation.set_result(replay.result.get());
    invocation.visit_result(visitor);
    after_run(device, sources);
  }

  void trace(Invocation& invocation, const Signature& signature, bool is_pure,
             const Recording* earlier, std::shared_ptr<const PlanCache::Variant> variant) {
    const bool names_layers = core::Profile::current() != nullptr;
    if (names_layers) variant = nullptr;
    Trace trace({.expected = variant ? &variant->graph : nullptr,
                 .expected_device = variant ? &variant->device : nullptr,
                 .blocks = variant ? &earlier->blocks : nullptr,
                 .likely_nodes = latest_nodes,
                 .is_dry = false,
                 .names_layers = names_layers});
    call_on_placeholders(invocation, trace, names_layers);
    std::optional<core::Graph> graph = trace.finish();
    if (trace.device() == nullptr) return;
    core::Backend& device = *trace.device();
    const bool is_as_before = !graph;
    if (graph) latest_nodes = graph->nodes().size();
    const PlanCache::Call call = is_as_before
                                     ? PlanCache::Call{variant, trace.recorder().replacements()}
                                     : plans.call_of(device, signature.demands, std::move(*graph));
    const Tensors results = run_traced(plans, call, trace.sources(), trace.layers());
    // First, so that what the function has stored is not filled with what a bad index gave.
    after_run(device, trace.sources());
    trace.fill(results);

    if (!is_as_before || is_pure || trace.has_new_blocks()) {
      Recording recording{call.variant};
      for (const std::shared_ptr<const Trace::Block>& block : trace.blocks())
        recording.blocks.push_back(with_replacements(*block, call.replacements));
      if (is_pure) recording.replay = replay_of(invocation, trace, call, std::ssize(results));
      recordings.insert(signature.key.bytes(), std::make_shared<Recording>(std::move(recording)));
    }
  }
};

detail::Plans::Plans() : cache_(std::make_shared<Cache>()) {}

void detail::Plans::call(Invocation& invocation, bool is_pure) const {
  // Inside a gradient or another trace, the operations have to be seen one by one.
  if (Tape::any_is_active() || Trace::current() != nullptr || is_looking_for_nan())
    return invocation.call();

  const Signature signature(invocation, is_pure);
  const std::shared_ptr<const Recording> earlier = cache_->recordings.find(signature.key.bytes());
  const std::shared_ptr<const PlanCache::Variant> variant =
      earlier ? earlier->variant.lock() : nullptr;
  const auto is_current = [](const Trace::ModeUse& use) { return use.data->mode == use.mode; };
  if (variant && earlier->replay && std::ranges::all_of(earlier->replay->modes, is_current) &&
      core::Profile::current() == nullptr) {
    return cache_->replay(invocation, signature, *earlier->replay, variant);
  }
  cache_->trace(invocation, signature, is_pure, earlier.get(), variant);
}

std::string detail::Plans::graph(Invocation& invocation) {
  const Tape::Pause unrecorded;
  const Signature signature(invocation, false);
  Trace trace({.names_layers = true});
  call_on_placeholders(invocation, trace, true);
  const core::Graph graph = trace.finish().value();
  return core::listing(graph, trace.layers());
}

}  // namespace ferry
