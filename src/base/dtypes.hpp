#pragma once

#include "ferry/dtype.hpp"

namespace ferry::core {

constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
constexpr bool is_unsigned(DType dtype) { return dtype == DType::u8 || dtype == DType::boolean; }

}  // namespace ferry::core
