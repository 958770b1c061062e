#include "support/problems.hpp"

#include <utility>

namespace ferry::core::problems {
namespace {

AxisList shuffled_axes(Random& random, int rank) {
  AxisList order = row_major_order(rank);
  for (int place = 1; place < rank; ++place) {
    std::swap(order[place], order[random.between(0, place)]);
  }
  return order;
}

}  // namespace

Shape Random::shape(int rank, int64_t most_elements) {
  Shape sizes;
  for (int axis = 0; axis < rank; ++axis) {
    sizes.push_back(std::min(most_elements, pick<int64_t>({1, 2, 3, 4, 5, 8, 17, 32, 67, 700})));
    most_elements /= sizes[axis];
  }
  return picked(sizes, shuffled_axes(*this, rank));
}

Layout Random::permuted(const Shape& shape) {
  return dense_layout(shape, shuffled_axes(*this, shape.rank()));
}

Layout Random::scattered(const Shape& shape) {
  Layout layout{shape, shape, between(0, 3)};
  int64_t stride = 1;
  for (const int64_t axis : shuffled_axes(*this, shape.rank())) {
    const int64_t step = shape[axis] > 1 ? pick<int64_t>({1, 1, 1, 2, -1}) : 0;
    layout.strides[axis] = step * stride;
    if (step < 0) layout.offset += (shape[axis] - 1) * stride;
    if (step != 0) stride *= shape[axis] * std::abs(step) + between(0, 1);
  }
  return layout;
}

Layout Random::readable(const Shape& shape) {
  Shape stored = shape;
  if (one_in(3)) {
    for (int axis = 0; axis < shape.rank(); ++axis) stored[axis] = one_in(2) ? 1 : shape[axis];
  }
  return broadcast_layout(one_in(2) ? permuted(stored) : scattered(stored), shape);
}

Term Draft::read(DType dtype, const Layout& layout, Values values) {
  inputs_.push_back({dtype, layout});
  case_.values.push_back(values);
  return input(static_cast<int>(inputs_.size()) - 1, dtype);
}

Term Draft::count(const Layout& layout) {
  const Term position = read(DType::i64, layout);
  inputs_.back().is_iota = true;
  return position;
}

Stage Draft::take_stage(const Shape& shape, const std::vector<Term>& results) {
  return {shape, std::exchange(inputs_, {}), finish(results)};
}

void Draft::load(const Shape& shape, const std::vector<Term>& results) {
  case_.problem.prologues.push_back(take_stage(shape, results));
}

Case Draft::store(std::string name, FusionRoot root, const std::vector<Term>& results,
                  const std::vector<Layout>& layouts, Tolerance tolerance) {
  case_.name = std::move(name);
  case_.tolerance = tolerance;
  case_.problem.root = std::move(root);
  case_.problem.epilogue = take_stage(layouts[0].shape, results);
  for (size_t i = 0; i < results.size(); ++i) {
    case_.problem.outputs.push_back({results[i].dtype(), layouts[std::min(i, layouts.size() - 1)]});
  }
  return case_;
}

Term Draft::relu6(Term x) {
  const Term zero = real(0, x.dtype());
  const Term six = real(6, x.dtype());
  const Term capped = apply(ScalarOp::select, apply(ScalarOp::less_equal, six, x), six, x);
  return apply(ScalarOp::select, apply(ScalarOp::less_equal, x, zero), zero, capped);
}

Layout channels_last(const Shape& shape) {
  return dense_layout(shape, channels_last_order(shape.rank()));
}

Layout per_channel(const Shape& shape) {
  Shape stored = repeated(shape.rank(), 1);
  stored[1] = shape[1];
  return broadcast_layout(row_major_layout(stored), shape);
}

}  // namespace ferry::core::problems
