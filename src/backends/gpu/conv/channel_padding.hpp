#pragma once

// A network's first convolution has 1 or 3 input channels, too few to be read as vectors. It is
// much faster on copies of its arguments that are padded with channels of zeros.

#include <optional>

#include "backends/gpu/codegen/assembly.hpp"
#include "backends/gpu/codegen/loop_nest.hpp"

namespace ferry::core::gpu {

class ChannelPadding {
 public:
  /// Nothing unless the problem is such a convolution, or its weight gradient.
  static std::optional<ChannelPadding> of(const Problem& problem);

  /// The GEMM as it will be, to estimate by. It refers to this object.
  Gemm gemm() const;
  int64_t copied_bytes() const { return widened_.prologues[0].inputs[0].buffer_bytes(); }
  /// Adds the kernels that make the copies, and returns the GEMM that reads them.
  Gemm add_copies(Assembly& assembly) const;

 private:
  ChannelPadding(const Problem& problem, int64_t channels);

  const Problem* original_;
  Problem widened_;
  size_t copied_stages_;
};

}  // namespace ferry::core::gpu
