#pragma once

// A shape whose axes are each a product of smaller ones, as in CuTe's hierarchical layouts. The
// smaller ones can have strides where their product could not.

#include <span>
#include <vector>

#include "ir/layout.hpp"

namespace ferry::core {

/// For each axis its factors, the most significant first. It has at least one.
using Factors = std::vector<Shape>;

Factors single_factors(const Shape& shape);
/// With an axis for each factor.
Shape shape_of(const Factors& factors);
/// The axes of that shape which stand for these.
AxisList factor_axes(const Factors& factors, const AxisList& axes);

/// The fewest with which `shape` is a view of the layout. Nothing if there are none, or too many.
std::optional<Factors> factors_in(const Layout& layout, const Shape& shape);
/// The fewest that refine each of `all`, which broadcast to `shape`. Nothing likewise.
std::optional<Factors> common_factors(std::span<const Factors> all, const Shape& shape);
/// `shape`, which broadcasts to what the factors make, with its axes cut as they are.
Shape shape_before_broadcast(const Factors& factors, const Shape& shape);

/// The order of the whole axes that is most like that of their factors in `layout`.
AxisList nearest_order(const Factors& factors, const Layout& layout);

}  // namespace ferry::core
