#pragma once

// The ways in which a GPU can compute a GEMM.

#include <string>

#include "backends/gpu/gemm/tiling.hpp"

namespace ferry::core::gpu {

struct GemmMethod {
  std::string name;
  /// Estimates are at their worst between families, so trials are spread among them.
  std::string family = {};
  double estimate = 0;  ///< As the `CostModel` has it.
  /// For the GEMM that it was listed for, or another of the same problem.
  /// It is given a reducer only if it `gathers_side`.
  std::function<void(Assembly&, const Gemm&, SideReducer*)> add = {};
  bool rounds_to_tf32 = false;
  /// Only these few serve a shape that is seen once, so that many shapes share a compilation.
  bool is_versatile = true;
  bool gathers_side = false;
  Tile tile = {};  ///< If it is tiled.
  /// Without split-K, it can give a result its partner only if the two lie among so many columns.
  int patch_columns = 1;
};

/// If any `tiles` are given, other tilings are left out.
std::vector<GemmMethod> gemm_methods(const GpuTarget& target, const Gemm& gemm,
                                     std::span<const Tile> tiles = {});

}  // namespace ferry::core::gpu
