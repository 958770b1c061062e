#include "backends/cpu/tiling.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"

namespace ferry::core::cpu {
namespace {

/// How many of an axis's `size` steps, of `inner` elements each, to put in a tile. Whole blocks
/// come first, because the rest of a tile is slower, and then tiles of one size.
int64_t steps_in_tile(int64_t size, int64_t inner, int64_t most) {
  if (size <= most) return size;
  int64_t best = most;
  int best_merit = 0;
  for (int64_t steps = most; steps > most / 2; --steps) {
    if (steps * inner % simd::block != 0) continue;
    const int merit = size % steps == 0 ? 2 : 1;
    if (merit > best_merit) best = steps;
    best_merit = std::max(best_merit, merit);
  }
  return best;
}

}  // namespace

Shape tile_of(const Shape& shape, int64_t capacity) {
  Shape tile = repeated(shape.rank(), 1);
  int64_t inner = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    tile[axis] = steps_in_tile(shape[axis], inner, capacity / inner);
    if (tile[axis] < shape[axis]) break;
    inner *= tile[axis];
  }
  return tile;
}

Tiling::Tiling(const Shape& shape, const Shape& tile, const AxisList& lane_order)
    : tile(tile), lane_order(lane_order), lanes(tile.elements()) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    grid.push_back(ceil_div(shape[axis], tile[axis]));
    if (shape[axis] % tile[axis] == 0) continue;
    ragged_axis = axis;
    edge_lanes = lanes / tile[axis] * (shape[axis] % tile[axis]);
  }
  tiles = grid.elements();
}

Access::Access(const Layout& layout, const Tiling& tiling) : offset(layout.offset), run_starts{0} {
  for (int axis = 0; axis < layout.rank(); ++axis) {
    tile_strides.push_back(layout.strides[axis] * tiling.tile[axis]);
    if (tiling.grid[axis] > 1 && layout.strides[axis] != 0) level = axis + 1;
  }

  const Shape sizes = picked(tiling.tile, tiling.lane_order);
  const Strides strides = picked(layout.strides, tiling.lane_order);
  int64_t covered = 1;
  int64_t varying = 1;
  for (int axis = sizes.rank() - 1; axis >= 0; --axis) {
    if (sizes[axis] == 1) continue;
    if (covered == 1) run_stride = strides[axis];
    if (covered == run_length && strides[axis] == run_stride * run_length) {
      run_length *= sizes[axis];
    } else {
      const size_t inner_runs = run_starts.size();
      for (size_t run = inner_runs; run < inner_runs * sizes[axis]; ++run) {
        run_starts.push_back(run_starts[run - inner_runs] + strides[axis]);
      }
    }
    covered *= sizes[axis];
    if (strides[axis] != 0) varying = covered;
  }
  const bool repeats = std::has_single_bit(static_cast<uint64_t>(varying));
  period = repeats ? std::min(tiling.lanes, std::max(varying, simd::block)) : tiling.lanes;
  run_starts.resize(ceil_div(period, run_length));
}

}  // namespace ferry::core::cpu
