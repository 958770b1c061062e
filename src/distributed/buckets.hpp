#pragma once

// Tensors travel in buckets: few enough that latency does not count, and enough that most gradients
// are on their way before the backward pass ends.

#include <vector>

#include "ferry/tensor.hpp"
#include "ir/layout.hpp"

namespace ferry {

/// Places in a list of tensors, which have one dtype and one device.
using Bucket = std::vector<size_t>;

/// The last tensors come first, as the last parameters' gradients do. Empty ones are left out.
std::vector<Bucket> fill_buckets(const std::vector<Tensor>& tensors);

/// The elements as a vector, with the axes in that order.
Tensor flattened(const Tensor& x, const core::AxisList& order);
/// The inverse, of the vector's elements from `start` on.
Tensor unflattened(const Tensor& vector, int64_t start, const Shape& shape,
                   const core::AxisList& order);

}  // namespace ferry
