#include "compile/passes/finer_axes.hpp"

#include <algorithm>
#include <set>

#include "compile/passes/merging.hpp"
#include "ir/contraction.hpp"

namespace ferry::core {
namespace {

/// In elements. Shorter runs would waste much of each of memory's sectors.
constexpr int64_t shortest_run = 16;

/// One of the axes into which those of a shape are cut.
struct Digit {
  int64_t size;
  int axis;
  int64_t step;  ///< Along that axis.
};
using Digits = std::vector<Digit>;

Shape shape_of(const Digits& digits) {
  Shape shape;
  for (const Digit& digit : digits) shape.push_back(digit.size);
  return shape;
}

Layout over(const Digits& digits, const Layout& layout) {
  Layout result{shape_of(digits), {}, layout.offset};
  for (const Digit& digit : digits)
    result.strides.push_back(digit.size > 1 ? layout.strides[digit.axis] * digit.step : 0);
  return result;
}

Group over(const Digits& digits, Group group) {
  const auto layout_for = [&](const Access& access) { return over(digits, access.operand.layout); };
  group.epilogue = relaid(group.epilogue, shape_of(digits), layout_for);
  for (Access& write : group.writes) write = relaid(write, layout_for(write));
  return group;
}

/// With every axis running forwards.
Layout unflipped(Layout layout) {
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.strides[axis] >= 0) continue;
    layout.offset += layout.strides[axis] * (layout.shape[axis] - 1);
    layout.strides[axis] = -layout.strides[axis];
  }
  return layout;
}

/// The fewest digits that the axes of both are made of, in the order of `written`'s axes: first as
/// parts of those, and then as parts of `read`'s. Nothing unless the two have the same elements.
std::optional<std::pair<Digits, Digits>> common_digits(const Layout& written, const Layout& read) {
  if (!is_dense(written) || !is_dense(read) || written.offset != read.offset ||
      written.shape.elements() != read.shape.elements()) {
    return std::nullopt;
  }
  std::set<int64_t, std::greater<>> cuts = {written.shape.elements()};
  for (const Layout* layout : {&written, &read}) {
    for (const int64_t stride : layout->strides) {
      if (stride > 0) cuts.insert(stride);
    }
  }
  const auto holds = [](const Layout& layout, int axis, int64_t stride) {
    return layout.strides[axis] <= stride && stride < layout.strides[axis] * layout.shape[axis];
  };
  Digits ours, theirs;
  for (int axis = 0; axis < written.rank(); ++axis) {
    // A single row still needs its axis.
    if (axis == 0 && written.shape[axis] == 1) ours = theirs = {{1, 0, 0}};
    for (auto outer = cuts.begin(), cut = std::next(outer); cut != cuts.end(); outer = cut++) {
      if (*outer % *cut != 0) return std::nullopt;
      if (!holds(written, axis, *cut)) continue;
      int other = 0;
      while (!holds(read, other, *cut)) ++other;
      ours.push_back({*outer / *cut, axis, *cut / written.strides[axis]});
      theirs.push_back({*outer / *cut, other, *cut / read.strides[other]});
    }
  }
  return std::pair(ours, theirs);
}

/// The concatenation of two parts of one shape, as a choice between them along a new axis of two.
std::optional<Group> as_elementwise(const Group& group, const Access& any) {
  if (group.prologues.empty()) return group;
  const auto* op = std::get_if<Concatenate>(&group.root);
  if (op == nullptr || group.prologues.size() != 2) return std::nullopt;
  const Shape& half = group.prologues[0].shape;
  if (half != group.prologues[1].shape || half.rank() == Shape::max_rank) return std::nullopt;
  const auto inserted = [&](const Shape& values, int64_t value) {
    return joined(joined(subshape(values, 0, op->axis), {value}),
                  subshape(values, op->axis, values.rank()));
  };
  const Shape shape = inserted(half, 2);
  const std::vector<Access> reads = group.reads();

  FormulaBuilder builder;
  std::vector<Term> parts;
  for (const int side : {0, 1}) {
    // What a part would read in the other's place does not count. With the other half of the same
    // tensor there, the two parts' reads become one read of all of it.
    const auto layout_for = [&](const Access& read) {
      const Layout& own = read.operand.layout;
      const auto other = std::ranges::find_if(reads, [&](const Access& one) {
        const Layout& layout = one.operand.layout;
        return one.buffer == read.buffer && one.operand.dtype == read.operand.dtype &&
               layout.shape == half && layout.strides == own.strides && layout.offset != own.offset;
      });
      const int64_t across = other != reads.end() ? other->operand.layout.offset - own.offset : 0;
      return Layout{shape, inserted(own.strides, side == 0 ? across : -across),
                    own.offset + side * across};
    };
    parts.push_back(builder.splice(relaid(group.prologues[side], shape, layout_for))[0]);
  }
  ExprBuilder& b = builder.expr();
  const Term side = b.cast(builder.read(index_along(op->axis, shape, any)), DType::i32);
  const Term is_first = b.apply(ScalarOp::equal, side, b.integer(0, DType::i32));
  const Term root = b.apply(ScalarOp::select, is_first, parts[0], parts[1]);

  const auto cut = [&](const Access& access) {
    return relaid(access, *reshaped_layout(access.operand.layout, shape));
  };
  std::vector<Term> inputs;
  inputs.reserve(group.epilogue.reads.size());
  for (const Access& read : group.epilogue.reads) inputs.push_back(builder.read(cut(read)));
  Group result{.is_invariant = group.is_invariant, .node = group.node};
  for (const Access& write : group.writes) result.writes.push_back(cut(write));
  result.epilogue =
      builder.finish(result.writes[0].recipe, b.splice(group.epilogue.expr, inputs, {&root, 1}));
  return result;
}

/// The product, which also has its results' partners for what it writes, under their layouts.
Group with_partners(Group product) {
  Formula partners = relaid(product.epilogue, product.epilogue.shape,
                            [](const Access& read) { return partner_layout(read.operand.layout); });
  for (Instruction& leaf : partners.expr.code) {
    if (leaf.op == ScalarOp::root) leaf.payload ^= 1;
  }
  FormulaBuilder builder;
  std::vector<Term> results = builder.splice(product.epilogue);
  for (const Term& result : builder.splice(partners)) results.push_back(result);
  product.epilogue = builder.finish(product.epilogue.recipe, results);
  for (const Access& write : std::vector(product.writes))
    product.writes.push_back(relaid(write, partner_layout(write.operand.layout)));
  return product;
}

/// The reader, with its reads of partners worked out from the product's root leaves.
Group reading_partners(Group reader, const Group& product) {
  const Group both = with_partners(product);
  FormulaBuilder builder;
  const std::vector<Term> values = builder.splice(both.epilogue);
  for (size_t i = product.writes.size(); i < values.size(); ++i)
    builder.define(both.writes[i], builder.expr().as_stored(values[i]));
  reader.epilogue = builder.finish(reader.epilogue.recipe, builder.splice(reader.epilogue));
  return reader;
}

/// Do neighbouring results lie side by side in all that is as large as they are?
bool moves_in_runs(const Group& group) {
  const auto is_so = [](const Access& access) {
    const Layout& layout = access.operand.layout;
    int64_t run = 1;
    for (int axis = layout.rank() - 1; axis >= 0; run *= layout.shape[axis--]) {
      if (layout.shape[axis] > 1 && layout.strides[axis] != run) break;
    }
    return run >= shortest_run || distinct_elements(layout) < layout.shape.elements();
  };
  return std::ranges::all_of(group.writes, is_so) &&
         std::ranges::all_of(group.epilogue.reads, is_so);
}

}  // namespace

std::optional<Group> merged_over_finer_axes(const Group& product, const Group& reader) {
  if (!std::holds_alternative<Matmul>(product.root) || product.prologues[0].shape.rank() != 2 ||
      product.prologues[0].reads.empty() || !product.overwritten.empty() ||
      !reader.overwritten.empty()) {
    return std::nullopt;
  }
  const std::optional<Group> elementwise = as_elementwise(reader, product.prologues[0].reads[0]);
  if (!elementwise) return std::nullopt;
  const auto write_behind = [&](const Access& read) {
    return std::ranges::find(product.writes, read.buffer, &Access::buffer);
  };
  std::vector<Access> of_results = elementwise->epilogue.reads;
  std::erase_if(of_results,
                [&](const Access& read) { return write_behind(read) == product.writes.end(); });
  if (of_results.empty()) return std::nullopt;
  auto digits = common_digits(write_behind(of_results[0])->operand.layout,
                              unflipped(of_results[0].operand.layout));
  if (!digits) return std::nullopt;
  auto& [ours, theirs] = *digits;

  const auto runs_backwards = [&](const Digit& digit) {
    return std::ranges::any_of(of_results, [&](const Access& read) {
      return digit.size > 1 && read.operand.layout.strides[digit.axis] < 0;
    });
  };
  const int64_t distance = product.problem().partner_distance();
  // Neighbours are partners at a distance of one.
  if (distance == 1 || runs_backwards(theirs.back())) {
    ours.push_back({1, 0, 0});
    theirs.push_back({1, 0, 0});
  }
  if (std::ssize(ours) > Shape::max_rank) return std::nullopt;
  const Shape shape = shape_of(ours);
  const int first_column = first_column_axis(product.prologues[0].shape, shape);
  const bool has_pairs = shape.rank() - 2 >= first_column && shape[shape.rank() - 2] == 2;
  if (first_column == shape.rank() || (distance > 0 && shape[shape.rank() - 1] != distance))
    return std::nullopt;

  const Group first = over(ours, product);
  Group second = over(theirs, *elementwise);
  if (has_pairs) second = reading_partners(second, first);
  return moves_in_runs(second) ? merged(first, second) : std::nullopt;
}

}  // namespace ferry::core
