#pragma once

#include <string_view>
#include <vector>

#include "ferry/elementwise.hpp"
#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// Sums of products in Einstein's notation, as "bij,bjk->bik", with a letter for each axis.
///
/// Letters that the result lacks are summed over, and one that comes twice in an operand takes a
/// diagonal. "..." stands for any other axes, and sizes of 1 broadcast. Without "->" the result has
/// those other axes, and then the letters that come once, in ASCII's order.
///
/// The operands are multiplied from left to right, each pair as one `matmul`, so put first those
/// whose product is small. The result has their common dtype, even if that is an integer one.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);

template <detail::HoldsTensor... Operands>
Tensor einsum(std::string_view equation, const Operands&... operands) {
  return einsum(equation, std::vector<Tensor>{operands...});
}

}  // namespace ferry
FERRY_EXPORT_END
