#pragma once

#include "backends/gpu/codegen/loop_nest.hpp"

namespace ferry::core::gpu {

/// The taps along the last axis of a convolution with a stride of one. They meet the same pixels,
/// each a few further on, so one tile of the image can serve them all. For that its rows have to be
/// as long as the padded image's, and the results in the margin are thrown away.
struct SharedTaps {
  /// Nothing unless the left operand is such an image.
  static std::optional<SharedTaps> of(const Gemm& gemm, int k);

  /// The GEMM over rows with margins.
  Gemm with_margins(Gemm gemm) const;

  int64_t reach() const { return (count - 1) * std::abs(step); }

  int pixel_loop;  ///< Among the unjoined loops.
  int64_t count;
  int64_t step;      ///< In pixels, from one tap to the next.
  int64_t channels;  ///< Rounded up to whole steps of `k`.
};

}  // namespace ferry::core::gpu
