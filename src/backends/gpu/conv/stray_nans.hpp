#pragma once

// A restated convolution may have zeros for weights that it should not have at all, such as those
// between merged groups, and zero times an infinity is NaN. So a sum that comes out as NaN is made
// again from its own terms alone.

#include "backends/gpu/gemm/epilogue.hpp"

namespace ferry::core::gpu {

/// The sums are in the order of `multiply_in_warp`. Unless the GEMM has such weights, they come
/// back as they are.
Values without_stray_nans(const Block& block, const WarpShares& shares, const WarpSeat& seat,
                          const Values& sums);
/// For neighbours in one of the GEMM's rows.
Values without_stray_nans(const Block& block, Value row, Value first_column, const Values& sums);

}  // namespace ferry::core::gpu
