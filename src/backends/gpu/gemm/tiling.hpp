#pragma once

// What the tiled GEMM kernels share: which block does what, and how it finds its elements.

#include <optional>

#include "backends/gpu/codegen/assembly.hpp"
#include "backends/gpu/reduce/side_reduction.hpp"

namespace ferry::core::gpu {

/// What a block computes, and how much of K it takes in at a time.
struct Tile {
  int rows, columns, k;
  bool operator==(const Tile&) const = default;
};

/// A GEMM cut into tiles. With split-K, K is also cut into parts that are summed afterwards.
struct Tiling {
  Tiling(const Gemm& gemm, Tile tile, int64_t wanted_split_k);

  int64_t tiles() const { return gemm.size(Role::batch) * row_tiles * column_tiles * split_k; }
  /// A number of blocks that keeps each to one column of tiles: up to `most`, if there is one.
  int64_t blocks_in_columns(int64_t most) const;
  /// The lanes in which a thread should write results.
  Lanes result_lanes(int most) const;

  const Gemm& gemm;
  Tile tile;
  int64_t row_tiles, column_tiles;
  int64_t steps_per_split, split_k;
  /// If the right operand would not stay in L2, the tiles of so many columns come first, for all
  /// rows.
  int64_t band = 0;
  /// Tiles 2n and 2n + 1 lie one above the other, rather than side by side.
  bool stacks_pairs = false;
  /// The matrices of the batch lie within the same rows of memory, as a convolution's groups do, so
  /// they take each row of tiles together.
  bool interleaves_batch = false;
};

/// How an operand lies in memory, and so how it is best read.
struct OperandOrder {
  /// `role` is the operand's own: row for the left one, column for the right.
  OperandOrder(const Gemm& gemm, Role role, int most_lanes);

  const Mapping& mapping;
  bool is_k_major;
  Lanes lanes;
};

/// A tiled kernel's blocks. Block `b` takes the tiles b, b + blocks and so on.
struct Grid {
  /// With a side reduction, each block has to keep to one column of tiles.
  Grid(const Tiling& tiling, int64_t blocks, SideReducer* side);

  int64_t blocks;
  SideReducer* side;  ///< Null if there is none to gather.
  int64_t first_side_row = 0;
  std::optional<Region> partials;  ///< Where the results go if K is split.
};

/// Adds the kernel that `body` prints, and the one that sums the splits if there are several.
void add_tiled_kernels(Assembly& assembly, const Tiling& tiling, Grid grid, const char* name,
                       int threads, const std::function<void(const Grid&)>& body);

/// One of a GEMM's roles inside a kernel: a single index over its loops.
class RoleIndex {
 public:
  /// Indices are asked for in whole tiles, `tiles` of them by each block.
  RoleIndex(const Gemm& gemm, Role role, int64_t tile, int64_t tiles = 1);

  Value size() const { return size_; }
  Value contains(Value index) const { return can_overrun_ ? index < size_ : Value(true); }
  Position travel(const StageCode& code, Value index) const;
  /// Does each tile stay within one pass of the innermost loop? If so, an index's travel is that of
  /// its tile's start plus `travel_within` the tile.
  bool travel_separates() const { return separates_; }
  Position travel_within(const StageCode& code, Value offset) const {
    return code.travel({loops_.back()}, {offset});
  }

 private:
  const Gemm& gemm_;
  std::vector<int> loops_;
  Values loop_sizes_;
  Value size_;
  bool can_overrun_, separates_;
};

/// The tile that a block is working on.
struct Block {
  Block(const Tiling& tiling, Value number);

  const Tiling& tiling;
  RoleIndex batches, rows, columns, k_indices;
  Value batch, first_row, first_column, split;
  Value first_k, steps;
};

/// Finds the elements of one operand that a thread brings into the block's tile. The tile is taken
/// as lines that run along memory, and neighbouring threads take neighbouring pieces of a line.
class OperandLoader {
 public:
  struct Piece {
    Value outer, k;  ///< Of its first element within the tile. `outer` is a row or a column.
    Value is_in_tile;
    /// If it is at the same place in its line as the first piece: how many lines on. Else -1.
    int lines_from_first;
  };
  struct Source {
    Position position;
    Value guard;
  };

  OperandLoader(const Block& block, Role role, int threads, int most_lanes);

  bool is_k_major() const { return order_.is_k_major; }
  int width() const { return order_.lanes.width; }

  const StageCode& code() const { return code_; }
  const std::vector<Piece>& pieces() const { return pieces_; }

  /// Where each piece of the given step comes from. Nothing is read past the block's last step.
  std::vector<Source> sources(Value step) const;

 private:
  const Block& block_;
  OperandOrder order_;
  StageCode code_;
  std::vector<Piece> pieces_;
  std::vector<Source> fixed_;  ///< The part of each piece's source that is the same in every step.
};

/// Sends a block's results through the epilogue, or to the partial sums.
class EpilogueWriter {
 public:
  EpilogueWriter(const Block& block, Lanes lanes, std::optional<Region> partials);

  /// A row or column of the tile. Each is worked out once, however many results it has.
  struct Line {
    Value index, exists;
    Position position;
  };
  Line row(Value within_tile) const;
  Line column(Value within_tile) const;

  const StageCode& code() const { return code_; }
  /// For an epilogue whose limits do not move with the columns.
  Value is_written(const Line& row) const { return code_.is_inside(row.position, row.exists); }
  /// Reads the epilogue's inputs that are the same all the way down a column.
  StageCode::Fetched fetch_column(const Line& column) const;
  /// Reads those that are the same all along a row.
  StageCode::Fetched fetch_row(const Line& row) const;
  /// Reads the others.
  StageCode::Fetched fetch(const Line& row, const Line& column,
                           const StageCode::Fetched& of_column = {}) const;
  /// Starts to bring those others towards the multiprocessor.
  void prefetch(const Line& row, const Line& column) const;
  /// `values` has a result for each lane, and so has `partners` if it `wants_partners`. Returns the
  /// side reduction's elements, if there is one.
  LaneValues write(const Line& row, const Line& column, const StageCode::Fetched& fetched,
                   const Values& values, const Values& partners = {}) const;
  bool wants_partners() const { return block_.tiling.gemm.partner_loop && !partials_; }

 private:
  const Block& block_;
  StageCode code_;
  std::optional<Region> partials_;
  Position origin_;
};

}  // namespace ferry::core::gpu
