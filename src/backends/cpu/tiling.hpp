#pragma once

#include <vector>

#include "backends/cpu/simd/simd.hpp"
#include "ir/layout.hpp"

namespace ferry::core::cpu {

/// The most elements in a tile: few enough that an expression's live values stay in the L1 cache.
constexpr int64_t tile_capacity = 1024;

/// The size of a tile of at most `capacity` elements: the last axes whole, and part of one more.
Shape tile_of(const Shape& shape, int64_t capacity);

/// A shape cut into tiles, which are numbered in row-major order.
struct Tiling {
  /// A tile's elements, its lanes, are in the order of `lane_order`. Only the first of those axes
  /// that has several lanes may be cut, so a tile at the edge has the first lanes of a whole one.
  Tiling(const Shape& shape, const Shape& tile, const AxisList& lane_order);
  Tiling(const Shape& shape, const Shape& tile)
      : Tiling(shape, tile, row_major_order(shape.rank())) {}

  Shape tile;
  Shape grid;  ///< The number of tiles along each axis.
  AxisList lane_order;
  int64_t tiles, lanes;
  int ragged_axis = -1;  ///< The axis whose last tiles have only `edge_lanes`, if any.
  int64_t edge_lanes = 0;
};

/// Where the elements of each tile lie in one buffer.
struct Access {
  Access() = default;
  Access(const Layout& layout, const Tiling& tiling);

  int64_t position(const Shape& tile_index) const {
    int64_t at = offset;
    for (int axis = 0; axis < level; ++axis) at += tile_index[axis] * tile_strides[axis];
    return at;
  }
  simd::Runs runs() const { return {run_starts.data(), run_length, run_stride}; }
  bool is_contiguous() const { return run_starts.size() == 1 && run_stride == 1; }

  int64_t offset = 0;
  Strides tile_strides;
  /// Only this many axes of the grid, from the first, move it.
  int level = 0;
  /// The lanes that are loaded: all, or a power of two after which they repeat.
  int64_t period = 0;
  std::vector<int64_t> run_starts;
  int64_t run_length = 1, run_stride = 1;
};

}  // namespace ferry::core::cpu
