#include "backends/cpu/gemm/blocking.hpp"

#include "base/parallel.hpp"

namespace ferry::core::cpu {

RowCut::RowCut(int64_t rows, int64_t tile_rows, const Panels& panels, int64_t others)
    : rows_(rows),
      tile_rows_(tile_rows),
      tiles_(ceil_div(rows, tile_rows)),
      blocks_(ceil_div(tiles_, most_block_rows / tile_rows)) {
  const int64_t threads = thread_count();
  if (others % threads == 0 || others >= 8 * threads) return;
  // A thread that keeps to its own rows finds them in its cache in the next layer. But each block
  // reads all the weights, which with few rows takes longer than the arithmetic.
  constexpr int64_t rows_worth_a_block = 48;
  const int64_t even = std::min(round_up(blocks_, threads), tiles_);
  const bool panels_share_out = panels.columns() % (threads * panels.width()) == 0 ||
                                others * blocks_ * panels.count() >= 4 * threads;
  if (rows >= even * rows_worth_a_block || !panels_share_out) blocks_ = even;
}

}  // namespace ferry::core::cpu
