#include "compile/passes/concatenating.hpp"

#include <algorithm>
#include <unordered_map>

#include "compile/passes/inlining.hpp"
#include "compile/passes/merging.hpp"
#include "device/concatenation.hpp"

namespace ferry::core {
namespace {

/// One part's prologue, followed by the epilogue over that part of the result.
Group part_of(const Group& whole, int number, Recipes& recipes) {
  const Recipe span = recipes.span_of(whole.node, number);
  const auto narrowed = [&](const Access& access) {
    return derived_access(Recipes::Kind::part, access, span).value();
  };
  FormulaBuilder builder;
  const std::vector<Term> root = builder.splice(whole.prologues[number]);
  std::vector<Term> inputs;
  inputs.reserve(whole.epilogue.reads.size());
  for (const Access& read : whole.epilogue.reads) inputs.push_back(builder.read(narrowed(read)));
  Group part{.epilogue = builder.finish(whole.prologues[number].recipe,
                                        builder.expr().splice(whole.epilogue.expr, inputs, root)),
             .node = whole.node};
  for (const Access& write : whole.writes) part.writes.push_back(narrowed(write));
  return part;
}

class Placer {
 public:
  Placer(const std::vector<Group>& groups, const Graph& graph, const GpuTarget* target)
      : batches_(target != nullptr && !target->compiles_slowly) {
    for (const Group& group : groups) {
      for (const Access& read : group.reads()) ++readers_[read.buffer];
    }
    for (size_t output = 0; output < graph.outputs().size(); ++output)
      ++readers_[output_buffer(graph, output)];
  }

  void add(Group group) {
    for (const Access& write : group.all_writes()) last_writer_[write.buffer] = result.size();
    result.push_back(std::move(group));
  }

  void add_concatenation(Group whole, Recipes& recipes) {
    // Every part reads these.
    for (const Access& read : whole.epilogue.reads) ++readers_[read.buffer];
    std::vector<Group> left;
    for (int number = 0; number < std::ssize(whole.prologues); ++number) {
      Group part = part_of(whole, number, recipes);
      if (!join_its_producer(part)) left.push_back(std::move(part));
    }
    if (left.size() == whole.prologues.size()) return add(std::move(whole));
    const size_t first = result.size();
    for (Group& part : left) {
      const bool joins =
          batches_ && result.size() > first &&
          result.back().bindings().size() + part.bindings().size() <= most_batched_buffers;
      if (joins) {
        result.back().fused_groups.push_back(std::move(part));
      } else {
        add(std::move(part));
      }
    }
    // No one kernel makes it, so none can take on a later concatenation's part.
    for (const Access& write : whole.writes) {
      last_writer_[write.buffer] = result.size() - 1;
      ++readers_[write.buffer];
    }
  }

  std::vector<Group> result;

 private:
  /// That is the last of the kernels that it waits for.
  bool join_its_producer(const Group& part) {
    std::optional<std::pair<size_t, int>> last;
    for (const Access& read : part.epilogue.reads) {
      const auto writer = last_writer_.find(read.buffer);
      if (writer != last_writer_.end() && (!last || writer->second > last->first))
        last = {writer->second, read.buffer};
    }
    if (!last || readers_[last->second] > 1) return false;
    Group& producer = result[last->first];
    if (!producer.overwritten.empty() || !producer.fused_groups.empty()) return false;
    const std::optional<Group> both = merged(producer, part);
    if (!both) return false;
    producer = with_needed_writes(*both, [&](int buffer) { return buffer != last->second; });
    return true;
  }

  bool batches_;
  std::unordered_map<int, int> readers_;
  std::unordered_map<int, size_t> last_writer_;  ///< Places in the result.
};

}  // namespace

std::vector<Group> with_parts_in_place(std::vector<Group> groups, const Graph& graph,
                                       Recipes& recipes, const GpuTarget* target) {
  Placer placer(groups, graph, target);
  for (Group& group : groups) {
    if (std::holds_alternative<Concatenate>(group.root) && !group.is_invariant &&
        group.overwritten.empty()) {
      placer.add_concatenation(std::move(group), recipes);
    } else {
      placer.add(std::move(group));
    }
  }
  return std::move(placer.result);
}

}  // namespace ferry::core
