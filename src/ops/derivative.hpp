#pragma once

#include <optional>

#include "ops/expr.hpp"

namespace ferry::core {

/// The expression for `seed` times the slope of `expr` by one of its inputs, where `seed` is a new
/// input of the result's dtype. Nothing if the slope is zero everywhere.
///
/// It is taken forwards, so a `select` passes on only the slope of the side that it chose, and a
/// NaN or infinity on the other side does no harm.
std::optional<Expr> derivative(const Expr& expr, int input, int seed);

}  // namespace ferry::core
