#pragma once

#include "ferry/tensor.hpp"

namespace ferry {

/// As f32, unless it is f64. Sums and statistics are worked out in that, and rounded once.
inline Tensor widened(const Tensor& x) { return x.dtype() == DType::f64 ? x : x.to(DType::f32); }

/// Rounds a result back to its input's dtype, if that is a floating one.
inline Tensor rounded_like(const Tensor& result, const Tensor& input) {
  return is_floating(input.dtype()) ? result.to(input.dtype()) : result;
}

/// Does the largest finite element keep all the half's digits? Much smaller ones may lose theirs,
/// but they then count for little in any sum with it.
bool is_in_range(const Tensor& x, DType half);

}  // namespace ferry
