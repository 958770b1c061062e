#include "compile/merging.hpp"

#include <algorithm>

namespace ferry::core {
namespace {

// OpenCL promises 1024 bytes of arguments, and a buffer takes 16 of them.
constexpr size_t most_buffers = 40;
constexpr size_t most_instructions = 400;
constexpr size_t most_reducers = 6;

/// An elementwise group over another shape with as many elements.
std::optional<Group> reshaped(Group group, const Shape& shape) {
  if (group.store.shape.elements() != shape.elements()) return std::nullopt;
  std::optional<Formula> store = viewed_formula(Reshape{shape}, group.store, shape);
  if (!store) return std::nullopt;
  group.store = std::move(*store);
  for (Access& write : group.writes) {
    const std::optional<Layout> layout = reshaped_layout(write.operand.layout, shape);
    if (!layout) return std::nullopt;
    write.operand.layout = *layout;
  }
  return group;
}

std::vector<Term> concatenated(std::vector<Term> front, const std::vector<Term>& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Group with_both_stores(Group first, const Group& second, int first_anchor) {
  FormulaBuilder builder;
  const std::vector<Term> results = builder.splice(first.store);
  for (size_t i = 0; i < results.size(); ++i) {
    // A read of an overwritten source means its old value, wherever it stands.
    if (!first.overwritten.contains(first.writes[i].buffer))
      builder.define(first.writes[i], results[i]);
  }
  first.store = builder.finish(first.store.shape,
                               concatenated(results, builder.splice(second.store, first_anchor)));
  first.writes.insert(first.writes.end(), second.writes.begin(), second.writes.end());
  first.overwritten.insert(second.overwritten.begin(), second.overwritten.end());
  return first;
}

std::optional<Group> with_both_reductions(Group first, const Group& second) {
  auto* ours = std::get_if<Reduction>(&first.anchor);
  const auto* theirs = std::get_if<Reduction>(&second.anchor);
  if (ours == nullptr || theirs == nullptr || ours->axes != theirs->axes ||
      first.loads[0].shape != second.loads[0].shape ||
      ours->reducers.size() + theirs->reducers.size() > most_reducers) {
    return std::nullopt;
  }
  const auto first_anchor = static_cast<int>(ours->reducers.size());
  ours->reducers.insert(ours->reducers.end(), theirs->reducers.begin(), theirs->reducers.end());
  FormulaBuilder builder;
  const std::vector<Term> results = builder.splice(first.loads[0]);
  first.loads[0] =
      builder.finish(first.loads[0].shape, concatenated(results, builder.splice(second.loads[0])));
  return with_both_stores(std::move(first), second, first_anchor);
}

bool reads_buffer(const Formula& formula, int buffer) {
  return std::any_of(formula.reads.begin(), formula.reads.end(),
                     [&](const Access& read) { return read.buffer == buffer; });
}

}  // namespace

bool clobbers_its_input(const Group& group) {
  for (const Access& write : group.writes) {
    for (const Formula& load : group.loads) {
      if (reads_buffer(load, write.buffer)) return true;
    }
    for (const Access& read : group.store.reads) {
      if (read.buffer == write.buffer && read != write) return true;
    }
  }
  return false;
}

std::optional<Group> merged(const Group& first, const Group& second) {
  std::optional<Group> both;
  if (!std::holds_alternative<Elementwise>(second.anchor)) {
    both = with_both_reductions(first, second);
  } else if (const std::optional<Group> aligned = reshaped(second, first.store.shape)) {
    both = with_both_stores(first, *aligned, 0);
  }
  if (!both || clobbers_its_input(*both)) return std::nullopt;
  if (both->reads().size() + both->writes.size() > most_buffers) return std::nullopt;
  if (both->store.expr.code.size() > most_instructions) return std::nullopt;
  return both;
}

Group with_needed_writes(Group group, const std::function<bool(int buffer)>& is_needed) {
  FormulaBuilder builder;
  const std::vector<Term> all = builder.splice(group.store);
  std::vector<Term> results;
  std::vector<Access> writes;
  for (size_t i = 0; i < all.size(); ++i) {
    if (!is_needed(group.writes[i].buffer)) continue;
    results.push_back(all[i]);
    writes.push_back(group.writes[i]);
  }
  group.store = builder.finish(group.store.shape, results);
  group.writes = std::move(writes);
  return group;
}

}  // namespace ferry::core
