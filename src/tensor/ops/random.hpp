#pragma once

#include "ferry/cell.hpp"

namespace ferry {

/// The cell that decides the device's next random numbers, an i64 scalar. One value gives the same
/// numbers on every device.
State random_position(const Device& device);

/// `rand_like`, but from a stretch of the stream that is this rank's own. The ranks of a job start
/// from one seed or one checkpoint, and would otherwise all drop the same units.
Tensor rand_for_dropout(const Tensor& like);
/// Rank 0 draws what a lone process would.
void vary_dropout_by_rank(int rank);

}  // namespace ferry
