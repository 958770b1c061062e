#pragma once

#include "backends/gpu/gemm/tiling.hpp"
#include "backends/gpu/language/hopper.hpp"

namespace ferry::core::gpu {

/// Tensor cores take this much of K at a time.
constexpr int slab_bytes = 32;

/// One operand's tiles in a ring of slots in shared memory, laid out for tensor cores.
///
/// A tile keeps the direction that it has in memory. Its lines are cut into panels of at most 128
/// bytes, and the 16-byte chunks of a line are permuted by the line's number, so that eight lines
/// can be read at one place without a bank conflict.
class SwizzledOperand {
 public:
  /// Its slots are `slot_stride` bytes apart, the first at `memory`.
  SwizzledOperand(const Block& block, Role role, int threads, const Region& memory,
                  int slot_stride);

  bool copies_asynchronously() const;
  /// Starts to bring a step's tile into a slot. What cannot be copied asynchronously is returned,
  /// to be given to `finish` once other work has hidden the wait for it.
  LaneValues start(Value step, Value slot) const;
  void finish(const LaneValues& fetched, Value slot) const;

  /// A warp's words of one slab, as `multiply_in_warp` takes them: `count` rows or columns from
  /// `first`, which is a multiple of `count`.
  Values fragments(Value slot, int slab, Value first, int count) const;
  /// One slab from row or column `first` on, for a warpgroup.
  SharedMatrix matrix(Value slot, int slab, Value first) const;

 private:
  /// In bytes within a slot, before and after the permutation.
  Value plain_offset(Value outer, Value k) const;
  Value swizzled(Value offset) const;
  Place place_of(const OperandLoader::Piece& piece, Value slot) const;

  OperandLoader reader_;
  Role role_;
  DType dtype_;
  Region memory_;
  int slot_stride_;
  int lines_, line_bytes_;
};

}  // namespace ferry::core::gpu
