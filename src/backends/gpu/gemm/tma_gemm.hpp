#pragma once

// A tiled GEMM of f16 or bf16 for Hopper. A block stays on its multiprocessor for tile after
// tile. One warp has TMA fill a ring of slots, and teams of warpgroups take turns to
// multiply from it, so that one writes its results while another keeps the tensor cores busy.

#include "backends/gpu/conv/shared_taps.hpp"
#include "backends/gpu/gemm/tma_epilogue.hpp"

namespace ferry::core::gpu {

struct TmaShape {
  Tile tile;
  int down;   ///< A team's warpgroups, which lie along the rows.
  int teams;  ///< Four warpgroups at the most, in all.
};

/// How a GEMM would run in one shape.
struct TmaPlan {
  /// Nothing unless TMA can bring in both operands. If it `shares_taps`, nothing unless
  /// there are such taps.
  static std::optional<TmaPlan> of(const Gemm& gemm, const TmaShape& shape, bool shares_taps,
                                   const GpuTarget& target);

  Gemm gemm;  ///< With whole steps, and with margins if taps are shared.
  TmaShape shape;
  std::optional<SharedTaps> taps;
  /// A block reads its columns of the right operand once, and keeps them for all its tiles.
  bool keeps_columns = false;
  /// If TMA serves the epilogue too.
  std::optional<EpilogueMatrices> matrices = {};
  /// Only where it needs them, since ferry's cache cannot keep such a kernel.
  bool trades_registers = false;
  /// If blocks work in pairs: the role of the operand that one copy brings to both.
  std::optional<Role> multicast = {};
  /// If the side reduction is of an operand: where its sums go, and from which row on.
  const SideReducer* operand_sums = nullptr;
  int64_t first_sum_row = 0;
};

void add_tma_gemm(Assembly& assembly, const Gemm& gemm, const TmaShape& shape, bool shares_taps,
                  int64_t split_k, SideReducer* side);

}  // namespace ferry::core::gpu
