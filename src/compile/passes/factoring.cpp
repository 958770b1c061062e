#include "compile/passes/factoring.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace ferry::core {
namespace {

/// Where an axis is cut: the products of the factors after each cut.
using Cuts = std::set<int64_t>;

/// Nothing unless each cut divides the next, and the sizes.
std::optional<Factors> cut(const Shape& shape, const std::vector<Cuts>& cuts) {
  Factors factors;
  size_t count = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    std::vector<int64_t> sizes;
    int64_t rest = shape[axis];
    for (auto inner = cuts[axis].rbegin(); inner != cuts[axis].rend(); ++inner) {
      if (*inner == 1 || *inner == rest) continue;
      if (rest % *inner != 0) return std::nullopt;
      sizes.push_back(std::exchange(rest, *inner) / *inner);
    }
    sizes.push_back(rest);
    if ((count += sizes.size()) > Shape::max_rank) return std::nullopt;
    factors.emplace_back(sizes);
  }
  return factors;
}

}  // namespace

Factors single_factors(const Shape& shape) {
  Factors factors;
  for (const int64_t size : shape) factors.push_back({size});
  return factors;
}

Shape shape_of(const Factors& factors) {
  Shape shape;
  for (const Shape& sizes : factors) shape = joined(shape, sizes);
  return shape;
}

AxisList factor_axes(const Factors& factors, const AxisList& axes) {
  AxisList result;
  for (const int64_t axis : axes) {
    int first = 0;
    for (int before = 0; before < axis; ++before) first += factors[before].rank();
    for (int factor = 0; factor < factors[axis].rank(); ++factor) result.push_back(first + factor);
  }
  return result;
}

std::optional<Factors> factors_in(const Layout& layout, const Shape& shape) {
  std::vector<Cuts> cuts(shape.rank());
  // The elements inside the old axis and the new one that the walk has come to.
  int64_t inside = 1, inside_new = 1, next_stride = 0;
  int axis = shape.rank() - 1;
  for (int old = layout.rank() - 1; old >= 0; --old) {
    if (layout.shape[old] == 1) continue;
    if (inside > 1 && layout.strides[old] != next_stride) {
      for (; inside_new * shape[axis] <= inside; --axis) inside_new *= shape[axis];
      if (inside % inside_new != 0) return std::nullopt;
      cuts[axis].insert(inside / inside_new);
    }
    inside *= layout.shape[old];
    next_stride = layout.strides[old] * layout.shape[old];
  }
  return cut(shape, cuts);
}

std::optional<Factors> common_factors(std::span<const Factors> all, const Shape& shape) {
  std::vector<Cuts> cuts(shape.rank());
  for (const Factors& factors : all) {
    auto own = cuts.end() - std::ssize(factors);
    for (const Shape& sizes : factors) {
      for (int first = 1; first < sizes.rank(); ++first)
        own->insert(subshape(sizes, first, sizes.rank()).elements());
      ++own;
    }
  }
  return cut(shape, cuts);
}

Shape shape_before_broadcast(const Factors& factors, const Shape& shape) {
  const Shape padded = joined(repeated(static_cast<int>(factors.size()) - shape.rank(), 1), shape);
  Factors own = factors;
  for (int axis = 0; axis < padded.rank(); ++axis) {
    if (padded[axis] == 1) own[axis] = repeated(own[axis].rank(), 1);
  }
  return shape_of(own);
}

AxisList nearest_order(const Factors& factors, const Layout& layout) {
  Layout whole;
  for (int axis = 0; axis < std::ssize(factors); ++axis) {
    int64_t least = 0;
    for (const int64_t stride : picked(layout.strides, factor_axes(factors, {axis}))) {
      if (stride != 0 && (least == 0 || std::abs(stride) < least)) least = std::abs(stride);
    }
    whole.shape.push_back(factors[axis].elements());
    whole.strides.push_back(least);
  }
  return memory_order(whole);
}

}  // namespace ferry::core
