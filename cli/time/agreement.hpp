#pragma once

#include "../output.hpp"
#include "workloads.hpp"

namespace ferry::cli {

/// How far one step's output and gradients are from those of eager f32, which fuses nothing: for
/// the plan that is timed, and to show what the precision alone costs, for an eager step in that
/// precision.
Json agreement_of(const Workload& work, const Device& device, DType dtype, const Ranks& ranks);

}  // namespace ferry::cli
