#pragma once

// Depthwise convolution in its three directions. A thread keeps to a few neighbouring channels, and
// works through patches of pixels, reading each element that a patch's windows share only once.

#include "backends/gpu/codegen/loop_nest.hpp"
#include "backends/gpu/reduce/side_reduction.hpp"

namespace ferry::core::gpu {

/// The most that a thread takes at a time.
struct StencilShape {
  int channels, rows, columns;
  /// It loops over a window's rows, with the weights in shared memory. That keeps the code and the
  /// registers of a large window small. Not for a weight gradient.
  bool loops_over_taps = false;
};

/// Does each channel have a few taps of its own?
bool suits_stencil(const Gemm& gemm);

bool takes_shape(const Gemm& gemm, const StencilShape& shape);

/// It also takes a GEMM whose K is 0, whose side reduction keeps its batch or its columns.
void add_stencil(Assembly& assembly, const Gemm& gemm, const StencilShape& shape,
                 SideReducer* side);

}  // namespace ferry::core::gpu
