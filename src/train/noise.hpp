#pragma once

#include "ferry/data_files.hpp"

namespace ferry::runs {

/// A quick estimate of the share of the targets' variance that the inputs do not explain, from 0 to
/// 1. It is what the better of ridge regression and the nearest neighbour leaves, when each of some
/// samples is predicted from the others. Every machine gives the same bits.
double unexplained_share(const Dataset& samples, TaskKind task);

}  // namespace ferry::runs
