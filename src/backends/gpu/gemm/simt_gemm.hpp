#pragma once

#include "backends/gpu/gemm/tiling.hpp"

namespace ferry::core::gpu {

/// A tile, and the part of it that each thread accumulates: 4 or 8 each way.
struct PlainShape {
  Tile tile;
  int thread_rows, thread_columns;

  int threads() const { return tile.rows / thread_rows * (tile.columns / thread_columns); }
};

/// A tiled product in ordinary arithmetic, for any GPU and any floating dtype.
void add_plain_tiles(Assembly& assembly, const Product& product, const PlainShape& shape,
                     int64_t splits);

}  // namespace ferry::core::gpu
