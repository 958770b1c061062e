#pragma once

// The operations that indexing is made of, on [outer, length, inner]. Positions are i64, and their
// outer and inner sizes may be one.

#include "ferry/tensor.hpp"
#include "ir/primitive.hpp"

namespace ferry {

/// Any tensor in that form, with the axes from `first` up to `last` as its length.
Tensor as_lines(const Tensor& x, int first, int last);

/// Zero where a position is out of range.
Tensor gather_lines(const Tensor& values, const Tensor& positions);
/// Drops the values whose positions are out of range. Only a sum has a gradient.
Tensor scatter_lines(const Tensor& values, const Tensor& positions, int64_t length,
                     core::Reducer reducer);
Tensor argsort_lines(const Tensor& values, bool descending);
Tensor running_sums(const Tensor& values);

}  // namespace ferry
