#pragma once

#include "ferry/export.hpp"
#include "ferry/tensor.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// Restarts the random numbers of every device. Without it they start as after `seed(0)`.
void seed(uint64_t value);

/// Uniform in [0, 1), on the CPU; f32 unless told otherwise.
Tensor rand(const Shape& shape);
Tensor rand(const Shape& shape, DType dtype);
/// Normal with mean 0 and variance 1.
Tensor randn(const Shape& shape);
Tensor randn(const Shape& shape, DType dtype);

/// With another tensor's shape, dtype and device. Inside `compile` each call gives new numbers.
Tensor rand_like(const Tensor& like);
Tensor randn_like(const Tensor& like);

}  // namespace ferry
FERRY_EXPORT_END
