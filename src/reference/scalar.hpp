#pragma once

// The meaning of each scalar operation, in f64 and i64.

#include <span>

#include "ir/expr.hpp"

namespace ferry::core::reference {

/// A floating value uses `real`; an integer or a boolean uses `integer`.
struct Number {
  double real = 0;
  int64_t integer = 0;
};

Number read_number(const void* buffer, DType dtype, int64_t position);
void write_number(void* buffer, DType dtype, int64_t position, Number value);

std::vector<Number> evaluate(const Expr& expr, std::span<const Number> inputs,
                             std::span<const Number> roots);

}  // namespace ferry::core::reference
