#include "backends/gpu/gemm/operand_sums.hpp"

#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/language/warp.hpp"

namespace ferry::core::gpu {
namespace {

constexpr int panel_elements = 64, line_bytes = 128;
/// A lane reads a piece of 16 bytes, so a warp reads four lines at once.
constexpr int piece_elements = 8, pieces_in_line = 8, lines_at_once = 4;

int64_t sharers_of(const Tiling& tiling) {
  return tiling.gemm.summed_role == Role::row ? tiling.column_tiles : tiling.row_tiles;
}

}  // namespace

bool OperandSums::can_gather(const Gemm& gemm, const Tile& tile) {
  if (!gemm.summed_role || gemm.size(Role::batch) > 1) return false;
  const int length = gemm.summed_role == Role::row ? tile.rows : tile.columns;
  return length % panel_elements == 0 && !OperandOrder(gemm, *gemm.summed_role, 1).is_k_major;
}

int64_t OperandSums::rows(const Tiling& tiling) { return tiling.split_k * sharers_of(tiling); }

OperandSums::OperandSums(const Block& block, Value warp, int warps)
    : block_(block),
      is_left_(block.tiling.gemm.summed_role == Role::row),
      panels_((is_left_ ? block.tiling.tile.rows : block.tiling.tile.columns) / panel_elements),
      warps_(warps),
      warp_(warp),
      lane_(thread_index() % warp_threads),
      sharer_(is_left_ ? block.first_column / block.tiling.tile.columns
                       : block.first_row / block.tiling.tile.rows),
      sharers_(tile_count(sharers_of(block.tiling))) {
  for (int first = 0; first < panels_; first += warps)
    sums_.emplace_back(Values(piece_elements, convert(0, Type::f32)));
}

void OperandSums::add(Value step, const Place& tile) const {
  const int lines = block_.tiling.tile.k;
  for (size_t own = 0; own < sums_.size(); ++own) {
    when((step % sharers_ == sharer_) & (panel(own) < panels_), [&] {
      Values sums = sums_[own].get();
      for (int first = 0; first < lines; first += lines_at_once) {
        const Value line = lane_ / pieces_in_line + first % 8;
        const Value start = tile.index * tile.scale + panel(own) * (lines * line_bytes) +
                            line * line_bytes + (lane_ % pieces_in_line ^ line) * 16;
        const Values elements =
            unpacked(load({tile.region, start + first / 8 * 8 * line_bytes, 1}, Type::i32, 4),
                     block_.tiling.gemm.dtype, piece_elements);
        for (int i = 0; i < piece_elements; ++i) sums[i] = sums[i] + elements[i];
      }
      sums_[own].set(sums);
    });
  }
}

void OperandSums::leave_in(const SideReducer& side, int64_t first_row) const {
  for (size_t own = 0; own < sums_.size(); ++own) {
    Values sums = sums_[own].get();
    for (Value& sum : sums) sum = butterfly(sum, pieces_in_line, warp_threads, std::plus());
    const Value first = (is_left_ ? block_.first_row : block_.first_column) +
                        panel(own) * panel_elements + lane_ * piece_elements;
    when((lane_ < pieces_in_line) & (panel(own) < panels_), [&] {
      for (int i = 0; i < piece_elements; ++i)
        side.put(size(first_row) + block_.split * sharers_ + sharer_, first + i, {sums[i]});
    });
  }
}

}  // namespace ferry::core::gpu
