#include "compile/passes/merging.hpp"

#include <algorithm>

#include "base/lists.hpp"

namespace ferry::core {
namespace {

// OpenCL promises 1024 bytes of arguments, and a buffer takes 16 of them.
constexpr size_t most_buffers = 40;
constexpr size_t most_instructions = 400;
constexpr size_t most_reducers = 6;
constexpr int64_t longest_row = 16384;
/// For a side reduction to add to a product's reads, as a multiple of the result's bytes.
constexpr int64_t too_many_reads = 4;

/// The group with its store over another shape of as many elements.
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
  extend(front, back);
  return front;
}

Group with_both_stores(Group first, const Group& second, int first_anchor) {
  FormulaBuilder builder;
  const std::vector<Term> results = builder.splice(first.store);
  for (size_t i = 0; i < results.size(); ++i) {
    // A read of an overwritten source means its old value, wherever it stands.
    if (!first.overwritten.contains(first.writes[i].buffer))
      builder.define(first.writes[i], builder.expr().as_stored(results[i]));
  }
  first.store = builder.finish(first.store.shape,
                               concatenated(results, builder.splice(second.store, first_anchor)));
  extend(first.writes, second.writes);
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
  extend(ours->reducers, theirs->reducers);
  FormulaBuilder builder;
  const std::vector<Term> results = builder.splice(first.loads[0]);
  first.loads[0] =
      builder.finish(first.loads[0].shape, concatenated(results, builder.splice(second.loads[0])));
  return with_both_stores(std::move(first), second, first_anchor);
}

/// A sum of all but the last axis is the same over any shape with that last axis, as a dense
/// layer's product has for a batch of sequences.
void reshape_column_sums(Group& group, const Shape& shape) {
  auto* reduction = std::get_if<Reduction>(&group.anchor);
  if (reduction == nullptr || shape.rank() < 2) return;
  const Shape& own = group.loads[0].shape;
  const int64_t columns = shape[shape.rank() - 1];
  if (own.rank() == 0 || own.elements() != shape.elements() || own[own.rank() - 1] != columns ||
      reduction->axes != row_major_order(own.rank() - 1))
    return;
  const std::optional<Formula> load = viewed_formula(Reshape{shape}, group.loads[0], shape);
  std::optional<Group> result = reshaped(group, joined(repeated(shape.rank() - 1, 1), {columns}));
  if (!load || !result) return;
  result->loads = {*load};
  std::get<Reduction>(result->anchor).axes = row_major_order(shape.rank() - 1);
  group = std::move(*result);
}

/// Along one axis that runs through memory, and short enough for one block to take each row alone.
bool reduces_rows(const Group& group) {
  const AxisList& axes = std::get<Reduction>(group.anchor).axes;
  const Problem problem = group.problem();
  const Operand* input = dominant_operand(problem.loads[0].inputs);
  return axes.rank() == 1 && input != nullptr && input->layout.strides[axes[0]] == 1 &&
         input->shape()[axes[0]] <= longest_row;
}

int64_t bytes_of(const Access& access) {
  return distinct_elements(access.operand.layout) * size_of(access.operand.dtype);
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
  if (first.is_steady != second.is_steady) return std::nullopt;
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

std::optional<Group> with_sequel(Group reduction, const Group& next) {
  const auto* anchor = std::get_if<Reduction>(&reduction.anchor);
  if (anchor == nullptr || !reduces_rows(reduction) || reduction.is_steady != next.is_steady ||
      !reduction.overwritten.empty() || !next.overwritten.empty()) {
    return std::nullopt;
  }
  const Shape& shape = reduction.loads[0].shape;
  std::optional<Group> sequel;
  if (std::holds_alternative<Elementwise>(next.anchor)) sequel = reshaped(next, shape);
  const auto* theirs = std::get_if<Reduction>(&next.anchor);
  if (theirs != nullptr && theirs->axes == anchor->axes && next.loads[0].shape == shape)
    sequel = next;
  if (!sequel) return std::nullopt;
  // Other rows belong to other blocks, which may not have written them yet.
  for (const Access& write : reduction.all_writes()) {
    for (const Access& read : sequel->reads()) {
      const Layout &written = write.operand.layout, &wanted = read.operand.layout;
      if (read.buffer == write.buffer &&
          (wanted.strides != written.strides || wanted.offset != written.offset))
        return std::nullopt;
    }
  }
  reduction.sequels.push_back(std::move(*sequel));
  if (reduction.bindings().size() > most_buffers) return std::nullopt;
  return reduction;
}

std::optional<Group> with_side_reduction(Group product, Group reduction) {
  reshape_column_sums(reduction, product.store.shape);
  const auto* anchor = std::get_if<Reduction>(&reduction.anchor);
  if (anchor == nullptr || product.side || !product.overwritten.empty() ||
      product.is_steady != reduction.is_steady || !product.problem().multiplies() ||
      product.store.shape != reduction.loads[0].shape ||
      std::any_of(anchor->reducers.begin(), anchor->reducers.end(), picks_an_element)) {
    return std::nullopt;
  }
  const auto place_in = [](const std::vector<Access>& accesses, const Access& access) {
    return std::find(accesses.begin(), accesses.end(), access) - accesses.begin();
  };
  Expr elements = reduction.loads[0].expr;
  int64_t added_bytes = 0;
  for (Instruction& leaf : elements.code) {
    if (leaf.op != ScalarOp::input) continue;
    const Access& read = reduction.loads[0].reads[leaf.payload];
    leaf.payload = place_in(product.writes, read);
    if (leaf.payload < std::ssize(product.writes)) {
      leaf.op = ScalarOp::anchor;
      continue;
    }
    leaf.payload = place_in(product.store.reads, read);
    if (leaf.payload < std::ssize(product.store.reads)) continue;
    product.store.reads.push_back(read);
    added_bytes += bytes_of(read);
  }
  // The tensor cores idle while an epilogue loads, so a reduction that mostly reads other tensors
  // is faster in a kernel of its own.
  if (added_bytes >= too_many_reads * bytes_of(product.writes[0])) return std::nullopt;
  if (clobbers_its_input(product)) return std::nullopt;
  product.side = {elements, *anchor, reduction.store, reduction.writes};
  if (product.bindings().size() > most_buffers) return std::nullopt;
  return product;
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
