#pragma once

#include "backends/gpu/gemm/tiling.hpp"
#include "backends/gpu/language/matrix.hpp"

namespace ferry::core::gpu {

/// One operand's tiles of halves in shared memory, laid out for cooperative matrices.
///
/// A tile keeps the direction that it has in memory. A matrix is loaded from evenly spaced lines,
/// so they cannot be swizzled; an odd number of 16-byte chunks in each avoids bank conflicts as
/// well.
class PaddedOperand {
 public:
  /// Of one tile, in either direction.
  static int bytes(int outers, int k);

  /// Its slots are `slot_stride` bytes apart, the first at `memory`.
  PaddedOperand(const Block& block, Role role, int threads, const Region& memory, int slot_stride);

  /// Reads the thread's pieces of a step's tile.
  LaneValues fetch(Value step) const;
  void stage(const LaneValues& fetched, Value slot) const;
  /// From row or column `first` on.
  Factor factor(Value slot, Value first) const;

 private:
  Value offset(Value slot, Value outer, Value k) const;

  OperandLoader reader_;
  DType dtype_;
  Region memory_;
  int slot_stride_, pitch_;
};

}  // namespace ferry::core::gpu
