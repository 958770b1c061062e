#pragma once

// Many models make q, k and v, or a gate and its values, in one layer, and slice the result. What
// is done to a slice cannot be that product's epilogue. So each slice gets a product of its own, on
// a view of the weights, and those that can are joined again after fusion.

#include "compile/passes/simplifying.hpp"

namespace ferry::core {

/// The result holds for the traced sizes alone.
void split_sliced_products(SimplifiedGraph& simplified);

}  // namespace ferry::core
