#pragma once

// A tiled product of f16 or bf16 for Hopper. A block stays on its multiprocessor for tile after
// tile. One warp has the copy engine fill a ring of slots, and teams of warpgroups take turns to
// multiply from it, so that one writes its results while another keeps the tensor cores busy.

#include "backends/gpu/conv/shared_taps.hpp"
#include "backends/gpu/gemm/tiling.hpp"

namespace ferry::core::gpu {

struct HopperShape {
  Tile tile;
  int down;   ///< A team's warpgroups, which lie along the rows.
  int teams;  ///< Three warpgroups at the most, in all.
};

/// How a product would run in one shape.
struct HopperPlan {
  /// Nothing unless the copy engine can bring in both factors. If it `shares_taps`, nothing unless
  /// there are such taps.
  static std::optional<HopperPlan> of(const Product& product, const HopperShape& shape,
                                      bool shares_taps, const GpuTraits& traits);

  Product product;  ///< With margins, if taps are shared.
  HopperShape shape;
  std::optional<SharedTaps> taps;
  /// A block reads its columns of the right factor once, and keeps them for all its tiles.
  bool keeps_columns = false;
};

void add_hopper_tiles(Assembly& assembly, const Product& product, const HopperShape& shape,
                      bool shares_taps, int64_t splits, SideReducer* side);

}  // namespace ferry::core::gpu
