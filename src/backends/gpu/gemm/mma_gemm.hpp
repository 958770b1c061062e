#pragma once

#include "backends/gpu/gemm/tiling.hpp"

namespace ferry::core::gpu {

enum class TensorCores : uint8_t {
  warp,       ///< `mma`, from sm_80 on.
  warpgroup,  ///< `wgmma`, on sm_90 and for 16-bit dtypes.
};

struct TensorShape {
  TensorCores cores;
  int rows, columns;
  int depth_bytes;
  /// How many warps, or warpgroups, lie along the rows and along the columns.
  int down, across;
  /// The tiles that shared memory holds at once.
  int slots;

  Tile tile(DType dtype) const { return {rows, columns, depth_bytes / size_of(dtype)}; }
  int threads() const { return down * across * (cores == TensorCores::warp ? 32 : 128); }
  int slot_bytes() const { return (rows + columns) * depth_bytes; }
};

/// A tiled product on tensor cores, of f16, bf16, or f32 rounded to TF32. Its threads bring the
/// factors in themselves, so it takes any layout and any load stage.
void add_tensor_tiles(Assembly& assembly, const Product& product, const TensorShape& shape,
                      int64_t splits, SideReducer* side);

}  // namespace ferry::core::gpu
