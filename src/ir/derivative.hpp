#pragma once

#include <optional>

#include "ir/expr.hpp"

namespace ferry::core {

/// The expression for `seed` times the slope of `expr` by one of its inputs, as a `dtype`. `seed`
/// is a new input of the result's dtype. Nothing if the slope is zero everywhere.
///
/// A `select` passes on only the slope of the side that it chose. A NaN or infinity on the other
/// side does no harm, and neither does an infinite slope after a side that has none.
std::optional<Expr> derivative(const Expr& expr, int input, int seed, DType dtype);

}  // namespace ferry::core
