#pragma once

#include "ir/expr.hpp"

namespace ferry::core::gpu {

/// What error in a value can go unseen, because all that follows from it is rounded to a half.
enum class Tolerance : uint8_t {
  none,
  relative,  ///< A millionth of the value.
  absolute,  ///< A millionth, since a number is added to it.
};

/// For each instruction. `are_rounded` says which of the results become halves.
std::vector<Tolerance> tolerances_of(const Expr& expr, const std::vector<bool>& are_rounded);

/// If the instruction adds a number to a product and has some tolerance, so that one fused
/// multiply-add will do for both: the product. Otherwise -1.
int product_to_contract(const Expr& expr, size_t instruction, const std::vector<Tolerance>& all);

}  // namespace ferry::core::gpu
