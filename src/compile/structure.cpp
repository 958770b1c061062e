#include "compile/structure.hpp"

#include <algorithm>

#include "compile/passes/concatenating.hpp"
#include "compile/passes/fusion.hpp"
#include "compile/passes/horizontal_fusion.hpp"
#include "compile/passes/inlining.hpp"
#include "compile/passes/joining.hpp"
#include "compile/passes/layouts.hpp"
#include "compile/passes/overlap.hpp"
#include "compile/passes/splitting.hpp"
#include "platform/forks.hpp"

namespace ferry::core {
namespace {

/// Calls `visit` with the group and those fused with it.
template <class Visit>
void for_each_member(Group& group, const Visit& visit) {
  visit(group);
  for (Group& follower : group.fused_groups) for_each_member(follower, visit);
}

template <class Visit>
void for_each_formula(Group& whole, const Visit& visit) {
  for_each_member(whole, [&](Group& group) {
    for (Formula& prologue : group.prologues) visit(prologue);
    visit(group.epilogue);
    if (group.side) visit(group.side->epilogue);
  });
}

}  // namespace

Structure::Structure(const Graph& traced, Lifted lifted, const GpuTarget* target,
                     int64_t memory_bytes, Sizes sizes)
    : lifted_(std::move(lifted)) {
  SimplifiedGraph simplified(traced, lifted_);
  const bool is_hot_on_gpu = target != nullptr && sizes == Sizes::traced;
  if (is_hot_on_gpu) split_sliced_products(simplified);
  if (sizes == Sizes::traced) assign_layouts(simplified);
  const Graph& graph = simplified.graph;
  recipes_ = sizes == Sizes::any ? std::make_unique<Recipes>(traced, simplified.origins)
                                 : std::make_unique<Recipes>(graph);
  twins_ = std::move(simplified.twins);
  groups_ = with_collectives_early(fuse(graph, *recipes_, target));
  std::stable_partition(groups_.begin(), groups_.end(),
                        [](const Group& group) { return group.is_invariant; });
  groups_ = with_parts_in_place(std::move(groups_), graph, *recipes_, target);
  if (is_hot_on_gpu) groups_ = with_products_joined(std::move(groups_), graph, memory_bytes);
  if (target != nullptr) groups_ = fused_horizontally(std::move(groups_), *target);

  std::vector<int> wanted;
  for (Group& group : groups_) {
    Group::for_each_access(
        group, [&](const Access& access, Group::Use) { wanted.push_back(access.recipe.number); });
    for_each_formula(group, [&](Formula& formula) { wanted.push_back(formula.recipe.number); });
    for_each_member(group, [&](Group& member) { member.node = simplified.origins[member.node]; });
  }
  recipes_->keep_only(wanted);

  std::set<int> overwritten;
  for (size_t output = 0; output < graph.outputs().size(); ++output) {
    if (graph.outputs()[output].overwrites) {
      overwritten.insert(output_buffer(graph, output));
    } else {
      results_.push_back(output_buffer(graph, output));
    }
  }
  for (const int source : simplified.sources)
    sources_.push_back({source, graph.nodes()[source].kind, overwritten.contains(source)});
}

std::shared_ptr<const std::vector<Group>> Structure::groups_for(const Graph& traced) const {
  const std::vector<Node>& nodes = traced.nodes();
  for (const auto& [a, b] : twins_) {
    if (nodes[a].primitive != nodes[b].primitive) return nullptr;
    if (!nodes[a].primitive && nodes[a].result != nodes[b].result) return nullptr;
  }
  std::unique_ptr<Resized> taken;
  {
    const Lock lock(mutex_);
    taken = std::move(spare_);
  }
  if (!taken) taken = std::make_unique<Resized>(Resized{groups_});
  const std::shared_ptr<Resized> resized(taken.release(), [this](Resized* done) {
    const Lock lock(mutex_);
    spare_.reset(done);
  });
  const Recipes::Replay& layouts = resized->layouts;
  if (!recipes_->replay(traced, resized->layouts)) return nullptr;
  for (Group& group : resized->groups) {
    Group::for_each_access(
        group, [&](Access& access, Group::Use) { access.operand.layout = layouts[access.recipe]; });
    for_each_formula(group,
                     [&](Formula& formula) { formula.shape = layouts[formula.recipe].shape; });
    const bool has_sizes = !std::holds_alternative<Elementwise>(group.root) &&
                           !std::holds_alternative<Reduction>(group.root);
    if (has_sizes) group.root = root_of(*nodes[group.node].primitive);
  }
  return {resized, &resized->groups};
}

}  // namespace ferry::core
