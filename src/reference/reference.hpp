#pragma once

// What each problem means, as plain loops in f64. It shares no index arithmetic with any kernel,
// so that it can judge them.

#include <functional>

#include "ir/problem.hpp"
#include "reference/scalar.hpp"

namespace ferry::core::reference {

/// Gives the element at a position of one of the problem's buffers.
using Reader = std::function<Number(int buffer, DType dtype, int64_t position)>;

/// The value of each output at one index of the epilogue.
std::vector<Number> outputs_at(const Problem& problem, const Reader& read, const Shape& index);

/// Solves the whole problem in host memory.
void solve(const Problem& problem, std::span<void* const> buffers);

}  // namespace ferry::core::reference
