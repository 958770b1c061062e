#pragma once

#include "backends/gpu/gemm/tiling.hpp"

namespace ferry::core::gpu {

enum class TensorCores : uint8_t {
  warp,       ///< `mma`, from sm_80 on.
  warpgroup,  ///< `wgmma`, on sm_90 and for 16-bit dtypes.
  matrices,   ///< Vulkan's cooperative matrices, for 16-bit dtypes. One or two slots serve them.
};

struct MmaShape {
  TensorCores cores;
  int rows, columns;
  int k_bytes;
  /// How many warps, or warpgroups, lie along the rows and along the columns.
  int down, across;
  /// The tiles that shared memory holds at once.
  int slots;

  Tile tile(DType dtype) const { return {rows, columns, k_bytes / size_of(dtype)}; }
  int threads() const { return down * across * (cores == TensorCores::warpgroup ? 128 : 32); }
  /// Of an operand's tile with so many rows or columns.
  int operand_bytes(int outers) const;
  int slot_bytes() const { return operand_bytes(rows) + operand_bytes(columns); }
  bool is_on(const GpuTarget& target, DType dtype) const;
};

/// A tiled GEMM on tensor cores, of f16, bf16, or f32 rounded to TF32. Its threads bring the
/// operands in themselves, so it takes any layout and any prologue.
void add_mma_gemm(Assembly& assembly, const Gemm& gemm, const MmaShape& shape, int64_t split_k,
                  SideReducer* side);

}  // namespace ferry::core::gpu
