#include "backends/gpu/gemm/epilogue.hpp"

#include <algorithm>
#include <numeric>

#include "backends/gpu/conv/stray_nans.hpp"
#include "backends/gpu/language/warp.hpp"
#include "base/lists.hpp"

namespace ferry::core::gpu {
namespace {

constexpr int strip_rows = 16;
constexpr int most_patch_columns = 128;
/// Spreads the rows of a patch over the banks.
constexpr int padding = 8;
constexpr int floats_for_each_warp = strip_rows * (most_patch_columns / 2 + padding);

/// More pieces have more loads in flight. But a kernel for any size is built again for each, and a
/// long epilogue is most of its statements.
int unrolled_pieces(const Mapping& epilogue) {
  const Kernel& kernel = Kernel::current();
  if (kernel.target().compiles_slowly) return 1;
  if (kernel.options().specialised) return 4;
  return epilogue.expr->code.size() > 16 ? 1 : 2;
}

}  // namespace

void leave_side_row(const Tiling& tiling, const Grid& grid, const ColumnMerge& merge, Value thread,
                    int threads) {
  const Values place = unravel(block_index(), {1, size(tiling.column_tiles)});
  merge.collect(thread, threads, [&](Value column, const Values& state) {
    grid.side->put(size(grid.first_side_row) + place[0], place[1] * tiling.tile.columns + column,
                   state);
  });
}

MmaEpilogue::Patch::Patch(const Tiling& tiling, const Grid& grid, const WarpShares& shares)
    : lanes(tiling.result_lanes(grid.partials ? 4 : 8)),
      columns(std::min(patch_columns(shares.columns), warp_threads * lanes.width)),
      rows(columns == most_patch_columns ? strip_rows / 2 : strip_rows) {}

int MmaEpilogue::Patch::rows_at_once() const { return warp_threads * lanes.width / columns; }

int MmaEpilogue::patch_columns(int columns) { return std::gcd(columns, most_patch_columns); }

int64_t MmaEpilogue::staging_bytes(const WarpShares& shares) {
  return shares.warps * floats_for_each_warp * 4;
}

int64_t MmaEpilogue::finishing_bytes(const Tiling& tiling, const Grid& grid,
                                     const WarpShares& shares) {
  if (grid.side == nullptr) return 0;
  const int sharers =
      shares.warps / shares.warps_across * Patch(tiling, grid, shares).rows_at_once();
  return ColumnMerge::bytes(grid.side->accumulator(), sharers, tiling.tile.columns);
}

MmaEpilogue::MmaEpilogue(const Tiling& tiling, const Grid& grid, const WarpShares& shares,
                         const WarpSeat& seat, const Region& staging)
    : tiling_(tiling),
      grid_(grid),
      shares_(shares),
      seat_(seat),
      staging_(staging),
      patch_(tiling, grid, shares),
      lane_(thread_index() % warp_threads),
      own_row_(lane_ / (patch_.columns / patch_.lanes.width)),
      own_column_(lane_ % (patch_.columns / patch_.lanes.width) * patch_.lanes.width) {
  for (int left = 0; grid.side != nullptr && left < shares.columns; left += patch_.columns) {
    tallies_.emplace_back(grid.side->reduction(), patch_.lanes.width);
  }
}

Value MmaEpilogue::staged(Value row, Value column) const {
  // A lane reads eight sums as two fours. With all the first fours side by side, and all the
  // second ones, neither read has a bank conflict.
  if (patch_.lanes.width == 8 && !shares_.is_opaque)
    column = column % 8 / 4 * (patch_.columns / 2 + 4) + column / 8 * 4 + column % 4;
  return row * (patch_.columns + padding) + column;
}

void MmaEpilogue::stage(const Values& sums, int strip, int top, int left) const {
  const Value own = seat_.warp * floats_for_each_warp + staged(lane_ / 4, lane_ % 4 * 2);
  for (int column = 0; column < patch_.columns; column += 8) {
    for (int row = 0; row < patch_.rows; row += 8) {
      const int first = (strip * shares_.columns + left + column) / 2 + (top + row) / 4;
      store({staging_, own + staged(row, column), 4}, {sums[first], sums[first + 1]});
    }
  }
}

Values MmaEpilogue::unstage(Value row, Value column) const {
  const Value own = seat_.warp * floats_for_each_warp + staged(own_row_, column);
  Values values;
  for (int done = 0; done < patch_.lanes.width; done += 4) {
    const Values four =
        load({staging_, own + staged(row, done), 4}, Type::f32, std::min(patch_.lanes.width, 4));
    extend(values, four);
  }
  return values;
}

Values MmaEpilogue::partners_of(const Values& sums, Value row) const {
  const auto distance = static_cast<int>(tiling_.gemm.partner_distance());
  if (patch_.columns % (2 * distance) != 0) return {};
  if (patch_.lanes.width > distance) return {sums[1], sums[0]};
  return unstage(row, own_column_ ^ distance);
}

void MmaEpilogue::prefetch(const Block& block) const {
  constexpr int columns_in_line = 64;
  const EpilogueWriter writer(block, {}, grid_.partials);
  const int rows = shares_.strips * strip_rows;
  const int across = std::max(1, shares_.columns / columns_in_line);
  for (int first = 0; first < rows * across; first += warp_threads) {
    const Value row = (lane_ + first) / across % rows;
    writer.prefetch(
        writer.row(seat_.first_row + row / strip_rows * shares_.strip_spacing + row % strip_rows),
        writer.column(seat_.first_column + (lane_ + first) % across * columns_in_line));
  }
}

void MmaEpilogue::write(const Block& block, const std::function<Values()>& await_sums) const {
  const Values sums = without_stray_nans(block, shares_, seat_, await_sums());
  write_patches(block,
                [&](int top, int left) { stage(sums, top / strip_rows, top % strip_rows, left); });
}

void MmaEpilogue::write(const Block& block, const MatrixSums& sums) const {
  write_patches(block, [&](int top, int left) {
    sums.store(top, left, patch_.columns, {staging_, seat_.warp * (4 * floats_for_each_warp), 1},
               4 * (patch_.columns + padding));
  });
}

void MmaEpilogue::write_patches(const Block& block,
                                const std::function<void(int top, int left)>& stage_patch) const {
  const EpilogueWriter writer(block, patch_.lanes, grid_.partials);
  const int step = patch_.rows_at_once();
  const int together = std::min(patch_.rows, unrolled_pieces(tiling_.gemm.epilogue) * step);
  for (int left = 0; left < shares_.columns; left += patch_.columns) {
    const EpilogueWriter::Line column = writer.column(seat_.first_column + left + own_column_);
    const StageCode::Fetched of_column = writer.fetch_column(column);
    for (int top = 0; top < shares_.strips * strip_rows; top += patch_.rows) {
      stage_patch(top, left);
      warp_barrier();
      const Value first_row = seat_.first_row + own_row_ +
                              (top / strip_rows * shares_.strip_spacing + top % strip_rows);
      loop(0, patch_.rows, together, [&](Value first) {
        std::vector<std::pair<EpilogueWriter::Line, StageCode::Fetched>> pieces;
        for (int down = 0; down < together; down += step) {
          const EpilogueWriter::Line row = writer.row(first_row + first + down);
          pieces.emplace_back(row, writer.fetch(row, column, of_column));
        }
        for (int down = 0; down < together; down += step) {
          const auto& [row, fetched] = pieces[down / step];
          Values sums = unstage(first + down, own_column_);
          if (shares_.is_opaque) sums = without_stray_nans(block, row.index, column.index, sums);
          const LaneValues elements =
              writer.write(row, column, fetched, sums,
                           writer.wants_partners() ? partners_of(sums, first + down) : Values());
          if (tallies_.empty()) continue;
          // What a column past the end gathers goes nowhere, so it needs no guard.
          tallies_[left / patch_.columns].add(
              elements, writer.is_written(row),
              top + down == 0 || !tiling_.gemm.epilogue.limits.empty());
        }
      });
      warp_barrier();
    }
  }
}

void MmaEpilogue::finish(const Region& memory, const std::function<void()>& synchronise) const {
  if (grid_.side == nullptr) return;
  const ColumnMerge merge{grid_.side->accumulator(), memory,
                          shares_.warps / shares_.warps_across * patch_.rows_at_once(),
                          tiling_.tile.columns};
  synchronise();
  for (int left = 0; left < shares_.columns; left += patch_.columns) {
    for (int lane = 0; lane < patch_.lanes.width; ++lane) {
      merge.offer(seat_.rank_in_column * patch_.rows_at_once() + own_row_,
                  seat_.first_column + own_column_ + (left + lane),
                  tallies_[left / patch_.columns].lane(lane));
    }
  }
  synchronise();
  leave_side_row(tiling_, grid_, merge, seat_.warp * warp_threads + lane_,
                 shares_.warps * warp_threads);
}

}  // namespace ferry::core::gpu
