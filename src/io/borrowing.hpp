#pragma once

#include "ferry/tensor.hpp"
#include "io/bytes.hpp"

namespace ferry {

/// A row-major tensor on the CPU that reads the bytes where they are. They are aligned for the
/// dtype.
Tensor tensor_over(const Bytes& bytes, DType dtype, const Shape& shape);

}  // namespace ferry
