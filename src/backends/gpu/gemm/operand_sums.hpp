#pragma once

// A dense layer's bias has for its gradient the sum along K of one factor of its weights' gradient.
// That factor passes through shared memory anyway, where warps that have no other work add it up.

#include "backends/gpu/gemm/tiling.hpp"

namespace ferry::core::gpu {

/// The blocks that have the same part of that factor take turns with its steps.
class OperandSums {
 public:
  /// Its tiles have to be lines of 128 bytes, one for each K.
  static bool can_gather(const Gemm& gemm, const Tile& tile);
  /// The side reduction's rows that it fills.
  static int64_t rows(const Tiling& tiling);

  /// For one of so many warps, and one tile.
  OperandSums(const Block& block, Value warp, int warps);

  /// `step` counts from the block's first. The operand's tile is swizzled, in panels of 64.
  void add(Value step, const Place& tile) const;
  void leave_in(const SideReducer& side, int64_t first_row) const;

 private:
  Value panel(size_t own) const { return warp_ + own * warps_; }

  const Block& block_;
  bool is_left_;
  int panels_, warps_;
  Value warp_, lane_, sharer_, sharers_;
  std::vector<Variables> sums_;  ///< For each of the warp's panels.
};

}  // namespace ferry::core::gpu
