#include "compile/passes/family.hpp"

#include <algorithm>

#include "base/lists.hpp"
#include "ir/contraction.hpp"

namespace ferry::core {
namespace {

/// Every result pays for all the epilogues that differ.
constexpr size_t most_epilogues = 3, most_instructions = 64;

bool is_convolution(const Group& group) { return std::holds_alternative<Convolution>(group.root); }

/// The axis of the weights along which they are joined.
int weights_axis(const Group& group) { return is_convolution(group) ? 0 : 1; }

/// The same of the results.
int results_axis(const Group& group) {
  return is_convolution(group) ? 1
                               : first_column_axis(group.prologues[0].shape, group.epilogue.shape);
}

Layout in_rows(const Group& group, const Shape& shape) {
  const auto order = is_convolution(group) ? channels_last_order : row_major_order;
  return dense_layout(shape, order(shape.rank()));
}

Shape with_size(Shape shape, int axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

/// Is it the same all along the axis that is joined? If not, it has to be joined as well.
bool is_common(const Access& read, int axis) { return read.operand.layout.strides[axis] == 0; }

/// An input of the epilogue without its rows, if it is the same in all of them.
std::optional<Layout> of_one_row(const Group& product, const Access& read) {
  Layout layout = read.operand.layout;
  const int first = results_axis(product), end = is_convolution(product) ? 2 : layout.rank();
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (axis >= first && axis < end) continue;
    if (layout.strides[axis] != 0) return std::nullopt;
    layout.shape[axis] = 1;
  }
  return layout;
}

bool have_one_epilogue(const Group& a, const Group& b) {
  const int axis = results_axis(a);
  const auto are_alike = [&](const Access& x, const Access& y) {
    if (!is_common(x, axis) || !is_common(y, axis)) return is_common(x, axis) == is_common(y, axis);
    return x.buffer == y.buffer &&
           have_one_place_for_each_index(x.operand.layout, y.operand.layout);
  };
  return a.epilogue.expr == b.epilogue.expr &&
         std::ranges::equal(a.epilogue.reads, b.epilogue.reads, are_alike);
}

/// The product with its epilogue cut into axes as the model's is.
std::optional<Group> shaped_like(const Group& model, Group product) {
  const int axis = results_axis(model);
  const int64_t unit = columns_of(model) / model.epilogue.shape[axis];
  const int64_t distance = product.problem().partner_distance();
  if (columns_of(product) % unit != 0 ||
      (distance > 0 && (distance != model.problem().partner_distance() || unit < 2 * distance))) {
    return std::nullopt;
  }
  const Shape shape = with_size(model.epilogue.shape, axis, columns_of(product) / unit);
  const std::optional<Formula> epilogue =
      derived_formula(Recipes::Kind::reshaped, product.epilogue,
                      product.epilogue.recipe.book->fixed(row_major_layout(shape)));
  if (!epilogue) return std::nullopt;
  product.epilogue = *epilogue;
  return product;
}

}  // namespace

int64_t columns_of(const Group& product) {
  return product.prologues[1].shape[weights_axis(product)];
}

bool writes_rows(const Group& product) {
  return product.writes[0].operand.layout == in_rows(product, product.epilogue.shape);
}

std::string kinship_of(const Group& product) {
  const Access& input = product.prologues[0].reads[0];
  Key key;
  key.add(input.buffer, input.operand, product.problem().root_dtype(),
          product.writes[0].operand.dtype,
          with_size(product.prologues[1].shape, weights_axis(product), 1));
  // Beside another epilogue, a costly one would be paid for in that one's columns too.
  if (product.epilogue.is_transcendental()) key.add(product.epilogue.expr);
  if (const auto* op = std::get_if<Convolution>(&product.root))
    key.add(op->stride, op->dilation, op->pad, spatial_part(op->output));
  return key.bytes();
}

Family::Family(const std::vector<Group>& kin, const std::function<bool(int buffer)>& is_invariant) {
  const Group& model = *std::ranges::max_element(
      kin, {}, [](const Group& product) { return product.epilogue.shape.rank(); });
  size_t instructions = 0;
  for (const Group& given : kin) {
    const std::optional<Group> product = shaped_like(model, given);
    const auto can_be_joined = [&](const Access& read) {
      return is_common(read, results_axis(model)) ||
             (is_invariant(read.buffer) && of_one_row(*product, read));
    };
    if (!product || !std::ranges::all_of(product->epilogue.reads, can_be_joined)) continue;
    const auto run = std::ranges::find_if(
        runs_, [&](const Run& one) { return have_one_epilogue(one[0], *product); });
    const size_t more = product->epilogue.expr.code.size();
    if (run != runs_.end()) {
      run->push_back(*product);
    } else if (runs_.size() < most_epilogues && instructions + more <= most_instructions) {
      instructions += more;
      runs_.push_back({*product});
    }
  }
}

std::vector<Group> Family::members() const {
  std::vector<Group> all;
  for (const Run& run : runs_) extend(all, run);
  return all;
}

std::optional<Access> Family::weights_in_place() const {
  const Access& first = runs_[0][0].prologues[1].reads[0];
  const int axis = weights_axis(runs_[0][0]);
  Layout all = first.operand.layout;
  all.shape[axis] = 0;
  for (const Group& product : members()) {
    const Access& read = product.prologues[1].reads[0];
    const Layout& layout = read.operand.layout;
    if (read.buffer != first.buffer || layout.strides != all.strides ||
        layout.offset != all.offset + all.shape[axis] * all.strides[axis]) {
      return std::nullopt;
    }
    all.shape[axis] += layout.shape[axis];
  }
  return relaid(first, all);
}

/// One input of a run's epilogue, over all the columns. Those of other runs get zeros.
Access Family::joined_read(const Run& run, size_t slot, const Shape& shape,
                           const Concatenation& concatenated) const {
  const Access& first = run[0].epilogue.reads[slot];
  const int axis = results_axis(run[0]);
  if (is_common(first, axis))
    return relaid(first, {shape, first.operand.layout.strides, first.operand.layout.offset});
  ExprBuilder b;
  const Expr zero = b.finish(b.cast(b.integer(0, DType::i32), first.operand.dtype));
  std::vector<Formula> parts;
  for (const Run& other : runs_) {
    for (const Group& product : other) {
      if (&other == &run) {
        const Access& read = product.epilogue.reads[slot];
        parts.push_back(plain_formula(relaid(read, *of_one_row(product, read))));
      } else {
        const Shape part =
            with_size(of_one_row(run[0], first)->shape, axis, product.epilogue.shape[axis]);
        parts.push_back({part, first.recipe.book->fixed(row_major_layout(part)), {}, zero});
      }
    }
  }
  const Access row = concatenated(parts, axis, row_major_order(shape.rank()));
  return relaid(row, broadcast_layout(row.operand.layout, shape));
}

Formula Family::joined_epilogue(Recipe shape, const Concatenation& concatenated) const {
  const int axis = results_axis(runs_[0][0]);
  FormulaBuilder builder;
  ExprBuilder& b = builder.expr();
  const Access index = index_along(axis, shape.shape(), runs_[0][0].prologues[0].reads[0]);
  const Term column = b.cast(builder.read(index), DType::i32);
  Term value;
  int64_t start = 0;
  for (const Run& run : runs_) {
    std::vector<Term> inputs(run[0].epilogue.reads.size());
    for (size_t slot = 0; slot < inputs.size(); ++slot)
      inputs[slot] = builder.read(joined_read(run, slot, shape.shape(), concatenated));
    const Term own = b.splice(run[0].epilogue.expr, inputs)[0];
    const Term is_earlier = b.apply(ScalarOp::less, column, b.integer(start, DType::i32));
    value = start == 0 ? own : b.apply(ScalarOp::select, is_earlier, value, own);
    for (const Group& product : run) start += product.epilogue.shape[axis];
  }
  return builder.finish(shape, {&value, 1});
}

std::vector<Group> Family::joined(int& next_buffer) const {
  Group whole = runs_[0][0];
  const auto new_buffer = [&](DType dtype, const Layout& layout) {
    return relaid({next_buffer++, {dtype}, whole.epilogue.recipe}, layout);
  };
  std::vector<Group> groups;
  const auto concatenated = [&](const std::vector<Formula>& parts, int axis,
                                const AxisList& order) {
    Shape shape = with_size(parts[0].shape, axis, 0);
    for (const Formula& part : parts) shape[axis] += part.shape[axis];
    const DType dtype = parts[0].expr.dtype();
    const Access all = new_buffer(dtype, dense_layout(shape, order));
    groups.push_back({.root = Concatenate{axis},
                      .prologues = parts,
                      .epilogue = {shape, all.recipe, {}, leaf_expr(ScalarOp::root, dtype)},
                      .writes = {all},
                      .is_invariant = true,
                      .node = whole.node});
    return all;
  };

  const int axis = results_axis(whole);
  Shape shape = with_size(whole.epilogue.shape, axis, 0);
  std::vector<Formula> weights;
  for (const Group& product : members()) {
    shape[axis] += product.epilogue.shape[axis];
    weights.push_back(product.prologues[1]);
  }
  const std::optional<Access> view = weights_in_place();
  const AxisList order = memory_order(weights[0].reads[0].operand.layout);
  whole.prologues[1] =
      plain_formula(view ? *view : concatenated(weights, weights_axis(whole), order));
  whole.prologues[1].is_invariant = true;
  if (auto* op = std::get_if<Convolution>(&whole.root)) {
    op->weight = whole.prologues[1].shape;
    op->output = shape;
  }
  whole.writes = {new_buffer(whole.writes[0].operand.dtype, in_rows(whole, shape))};
  whole.epilogue = joined_epilogue(whole.writes[0].recipe, concatenated);
  groups.push_back(std::move(whole));
  return groups;
}

}  // namespace ferry::core
