#pragma once

#include "case.hpp"
#include "ir/problem.hpp"

namespace ferry::cli::bench {

/// The convolution, and then the bias's gradient if the case has one; none for an empty batch.
/// Throws Stop if the case is invalid or to be skipped.
std::vector<core::Problem> problems_of(const Case& test);

}  // namespace ferry::cli::bench
