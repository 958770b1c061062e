#pragma once

#include <span>

#include "ir/primitive.hpp"
#include "tensor/data.hpp"

namespace ferry {

/// What `set_find_nan` or FERRY_FIND_NAN asks for. Nothing is compiled then.
bool is_looking_for_nan();

/// Throws if the result of an operation that has just run holds NaN.
void look_for_nan(const core::Primitive& primitive, std::span<const Tensor> inputs,
                  const Tensor& result);

}  // namespace ferry
