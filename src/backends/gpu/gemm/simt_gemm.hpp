#pragma once

#include "backends/gpu/gemm/tiling.hpp"

namespace ferry::core::gpu {

/// A tile, and the part of it that each thread accumulates: 4 or 8 each way.
struct SimtShape {
  Tile tile;
  int thread_rows, thread_columns;

  int threads() const { return tile.rows / thread_rows * (tile.columns / thread_columns); }
};

/// A tiled GEMM in ordinary arithmetic, for any GPU and any floating dtype.
void add_simt_gemm(Assembly& assembly, const Gemm& gemm, const SimtShape& shape, int64_t split_k);

}  // namespace ferry::core::gpu
