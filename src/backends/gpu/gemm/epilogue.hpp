#pragma once

// The end of a tile on tensor cores. The sums pass through shared
// memory, a patch at a time, to be written in runs as long as memory likes.

#include "backends/gpu/gemm/tiling.hpp"
#include "backends/gpu/language/matrix.hpp"

namespace ferry::core::gpu {

/// How the warps of a block divide a tile.
struct WarpShares {
  /// A warp has `strips` strips of 16 rows, `strip_spacing` apart, and `columns` columns.
  int strips, strip_spacing, columns;
  int warps, warps_across;
  bool is_opaque = false;  ///< The sums are cooperative matrices, of at most 64 columns for a warp.
};

/// The place of one warp.
struct WarpSeat {
  Value warp;
  Value first_row, first_column;
  Value rank_in_column;  ///< Among the warps that have the same columns.
};

/// Hands the side reduction what the block's threads have offered.
void leave_side_row(const Tiling& tiling, const Grid& grid, const ColumnMerge& merge, Value thread,
                    int threads);

class MmaEpilogue {
 public:
  /// The most that a warp stages at once, if it has so many.
  static int patch_columns(int columns);
  /// The shared memory that `write` needs, and that `finish` does.
  static int64_t staging_bytes(const WarpShares& shares);
  static int64_t finishing_bytes(const Tiling& tiling, const Grid& grid, const WarpShares& shares);

  MmaEpilogue(const Tiling& tiling, const Grid& grid, const WarpShares& shares,
              const WarpSeat& seat, const Region& staging);

  /// Asks early for what the epilogue will read of the tile, which takes no registers.
  void prefetch(const Block& block) const;
  /// The sums are in the order of `multiply_in_warp`.
  void write(const Block& block, const std::function<Values()>& await_sums) const;
  void write(const Block& block, const MatrixSums& sums) const;
  /// After the block's last tile, if there is a side reduction. `synchronise` is a barrier for the
  /// warps that hold sums.
  void finish(const Region& memory, const std::function<void()>& synchronise) const;

 private:
  /// What a warp stages at once.
  struct Patch {
    Patch(const Tiling& tiling, const Grid& grid, const WarpShares& shares);

    int rows_at_once() const;

    Lanes lanes;
    int columns, rows;
  };

  /// `stage_patch` is given where each patch starts among the warp's sums.
  void write_patches(const Block& block,
                     const std::function<void(int top, int left)>& stage_patch) const;
  Value staged(Value row, Value column) const;
  void stage(const Values& sums, int strip, int top, int left) const;
  Values unstage(Value row, Value column) const;
  /// Empty unless the patch holds them.
  Values partners_of(const Values& sums, Value row) const;

  const Tiling& tiling_;
  const Grid& grid_;
  WarpShares shares_;
  WarpSeat seat_;
  Region staging_;
  Patch patch_;
  Value lane_, own_row_, own_column_;  ///< The last two are within a patch.
  std::vector<Tally> tallies_;         ///< For each patch across.
};

}  // namespace ferry::core::gpu
