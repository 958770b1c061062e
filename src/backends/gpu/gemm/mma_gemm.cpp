#include "backends/gpu/gemm/mma_gemm.hpp"

#include <algorithm>
#include <utility>

#include "backends/gpu/gemm/epilogue.hpp"
#include "backends/gpu/gemm/padded_operand.hpp"
#include "backends/gpu/gemm/swizzled_operand.hpp"
#include "base/lists.hpp"

namespace ferry::core::gpu {
namespace {

WarpShares shares_of(const MmaShape& shape) {
  const int spacing = shape.cores == TensorCores::warpgroup ? warpgroup_rows : 16;
  return {shape.rows / shape.down / spacing, spacing,      shape.columns / shape.across,
          shape.threads() / warp_threads,    shape.across, shape.cores == TensorCores::matrices};
}

/// With slots to spare, one step's MMAs may still be running during the next.
bool overlaps(const MmaShape& shape) {
  return shape.cores == TensorCores::warpgroup && shape.slots > 3;
}

/// How many steps the copies are ahead of the MMAs.
int lead_of(const MmaShape& shape) { return shape.slots - (overlaps(shape) ? 2 : 1); }

bool fits_at_once(const Tiling& tiling, const MmaShape& shape) {
  return (Kernel::current().options().specialised || tiling.steps_per_split == 1) &&
         tiling.steps_per_split <= lead_of(shape);
}

/// The sums of one tile.
class TileProduct {
 public:
  TileProduct(const Block& block, const MmaShape& shape, const Region& memory, Value first_row,
              Value first_column)
      : shape_(shape),
        block_(block),
        by_warpgroups_(shape.cores == TensorCores::warpgroup),
        own_rows_(shape.rows / shape.down),
        own_columns_(shape.columns / shape.across),
        strips_(shares_of(shape).strips),
        overlaps_(overlaps(shape)),
        lead_(lead_of(shape)),
        fits_at_once_(fits_at_once(block.tiling, shape)),
        left_(block_, Role::row, shape.threads(), memory, shape.slot_bytes()),
        right_(block_, Role::column, shape.threads(),
               {memory.buffer, memory.start + shape.rows * shape.k_bytes}, shape.slot_bytes()),
        sums_(Values(static_cast<size_t>(strips_ * own_columns_ / 2), convert(0, Type::f32))),
        first_row_(first_row),
        first_column_(first_column) {}

  Values sums() const {
    for (int step = 0; step < lead_; ++step) {
      if (!fits_at_once_ || step < block_.tiling.steps_per_split) {
        const LaneValues from_left = left_.start(step, step);
        right_.finish(right_.start(step, step), step);
        left_.finish(from_left, step);
      }
      commit_copies();
    }
    // An operand that waits in registers leaves none for a second slab.
    if (!by_warpgroups_ && !fits_at_once_ && left_.copies_asynchronously() &&
        right_.copies_asynchronously()) {
      take_steps_a_slab_ahead();
    } else {
      take_steps();
    }
    wait_for_copies(0);
    barrier();
    return sums_.get();
  }

 private:
  int slabs() const { return shape_.k_bytes / slab_bytes; }

  void take_steps() const {
    loop(0, block_.steps, 1, [&](Value step) {
      const Value slot = convert(step, Type::i32) % shape_.slots;
      const Value free_slot = convert(step + lead_, Type::i32) % shape_.slots;
      wait_for_copies(lead_ - 1);
      if (by_warpgroups_) publish_to_warpgroups();
      barrier();
      if (by_warpgroups_) multiply_by_warpgroups(slot);
      const LaneValues from_left =
          fits_at_once_ ? LaneValues() : left_.start(step + lead_, free_slot);
      const LaneValues from_right =
          fits_at_once_ ? LaneValues() : right_.start(step + lead_, free_slot);
      commit_copies();
      for (int slab = 0; !by_warpgroups_ && slab < slabs(); ++slab)
        multiply_by_warps(fragments(slot, slab));
      left_.finish(from_left, free_slot);
      right_.finish(from_right, free_slot);
      if (by_warpgroups_) wait_for_warpgroup_products(overlaps_ ? 1 : 0);
    });
    if (overlaps_) wait_for_warpgroup_products(0);
  }

  /// Each slab is loaded while the one before it is multiplied, across the step's barrier too, so
  /// the tensor cores have work while the warps wait for each other and for shared memory.
  void take_steps_a_slab_ahead() const {
    wait_for_copies(lead_ - 1);
    barrier();
    const Variables first_slab(fragments(0, 0));
    const Variable current_slot(0), free_slot(lead_);
    loop(0, block_.steps, 1, [&](Value step) {
      const Value slot = current_slot.get(), next_slot = select(slot == lead_, 0, slot + 1);
      Values current = first_slab.get();
      for (int slab = 1; slab < slabs(); ++slab) {
        const Values next = fragments(slot, slab);
        // All the copies at once would hold up the loads behind them.
        if (slab == 1) left_.start(step + lead_, free_slot.get());
        if (slab == std::min(2, slabs() - 1)) right_.start(step + lead_, free_slot.get());
        multiply_by_warps(std::exchange(current, next));
      }
      commit_copies();
      wait_for_copies(lead_ - 1);
      barrier();
      first_slab.set(fragments(next_slot, 0));
      multiply_by_warps(current);
      free_slot.set(slot);
      current_slot.set(next_slot);
    });
  }

  /// The warp's words of the left operand, and then of the right.
  Values fragments(Value slot, int slab) const {
    Values words = left_.fragments(slot, slab, first_row_, own_rows_);
    extend(words, right_.fragments(slot, slab, first_column_, own_columns_));
    return words;
  }

  void multiply_by_warps(const Values& words) const {
    const auto middle = words.begin() + 4 * strips_;
    multiply_in_warp(sums_, {words.begin(), middle}, {middle, words.end()},
                     block_.tiling.gemm.dtype);
  }

  void multiply_by_warpgroups(Value slot) const {
    const Values registers = sums_.registers();
    const int per_strip = own_columns_ / 2;
    begin_warpgroup_products();
    for (int slab = 0; slab < slabs(); ++slab) {
      for (int strip = 0; strip < strips_; ++strip) {
        const auto first = registers.begin() + strip * per_strip;
        multiply_in_warpgroup(Values(first, first + per_strip),
                              left_.matrix(slot, slab, first_row_ + strip * warpgroup_rows),
                              right_.matrix(slot, slab, first_column_), block_.tiling.gemm.dtype);
      }
    }
    commit_warpgroup_products();
  }

  const MmaShape& shape_;
  const Block& block_;
  bool by_warpgroups_;
  int own_rows_, own_columns_, strips_;
  bool overlaps_;
  int lead_;
  bool fits_at_once_;
  SwizzledOperand left_, right_;
  Variables sums_;
  Value first_row_, first_column_;
};

/// Without asynchronous copies the next step waits in registers while this one is multiplied.
MatrixSums sums_on_matrices(const Block& block, const MmaShape& shape, const Region& memory,
                            Value first_row, Value first_column) {
  const PaddedOperand left(block, Role::row, shape.threads(), memory, shape.slot_bytes());
  const PaddedOperand right(block, Role::column, shape.threads(),
                            {memory.buffer, memory.start + shape.operand_bytes(shape.rows)},
                            shape.slot_bytes());
  MatrixSums sums(shape.rows / shape.down, shape.columns / shape.across, block.tiling.gemm.dtype);
  const LaneValues first_left = left.fetch(0), first_right = right.fetch(0);
  left.stage(first_left, 0);
  right.stage(first_right, 0);
  loop(0, block.steps, 1, [&](Value step) {
    const Value slot = convert(step, Type::i32) % shape.slots, next_slot = (slot + 1) % shape.slots;
    shared_barrier();
    const LaneValues next_left = left.fetch(step + 1), next_right = right.fetch(step + 1);
    sums.add_product(left.factor(slot, first_row), right.factor(slot, first_column),
                     block.tiling.tile.k);
    if (block.steps.is(1)) return;
    if (shape.slots == 1) shared_barrier();
    left.stage(next_left, next_slot);
    right.stage(next_right, next_slot);
  });
  shared_barrier();
  return sums;
}

void print_kernel(const Tiling& tiling, const MmaShape& shape, const Grid& grid) {
  const WarpShares shares = shares_of(shape);
  // The operands, the results on their way out, and the side reduction take turns in it.
  const Region memory = Kernel::current().allocate_shared(std::max(
      {(fits_at_once(tiling, shape) ? tiling.steps_per_split : shape.slots) * shape.slot_bytes(),
       MmaEpilogue::staging_bytes(shares), MmaEpilogue::finishing_bytes(tiling, grid, shares)}));
  const int warps_in_owner = shape.cores == TensorCores::warpgroup ? 4 : 1;
  const Value warp = thread_index() / warp_threads;
  const Value owner = warp / warps_in_owner;
  const Value first_row = owner / shape.across * (shape.rows / shape.down);
  const Value first_column = owner % shape.across * shares.columns;
  const MmaEpilogue results(tiling, grid, shares,
                            {warp, first_row + warp % warps_in_owner * 16, first_column,
                             owner / shape.across * warps_in_owner + warp % warps_in_owner},
                            memory);
  const auto do_tile = [&](Value number) {
    const Block block(tiling, number);
    if (shares.is_opaque)
      return results.write(block, sums_on_matrices(block, shape, memory, first_row, first_column));
    results.prefetch(block);
    results.write(
        block, [&] { return TileProduct(block, shape, memory, first_row, first_column).sums(); });
  };
  if (grid.side == nullptr) return do_tile(block_index());
  loop(block_index(), tile_count(tiling.tiles()), tile_count(grid.blocks), [&](Value number) {
    do_tile(number);
    shared_barrier();
  });
  results.finish(memory, shared_barrier);
}

}  // namespace

int MmaShape::operand_bytes(int outers) const {
  return cores == TensorCores::matrices ? PaddedOperand::bytes(outers, k_bytes / 2)
                                        : outers * k_bytes;
}

bool MmaShape::is_on(const GpuTarget& target, DType dtype) const {
  const bool exists = cores == TensorCores::warp ? target.has_mma
                      : cores == TensorCores::warpgroup
                          ? target.has_wgmma && is_f16_or_bf16(dtype)
                          : static_cast<bool>(matrices_of(target, dtype));
  return exists && threads() <= target.max_block_threads &&
         std::max<int64_t>(slots * slot_bytes(), MmaEpilogue::staging_bytes(shares_of(*this))) <=
             target.shared_bytes;
}

void add_mma_gemm(Assembly& assembly, const Gemm& gemm, const MmaShape& shape, int64_t split_k,
                  SideReducer* side) {
  const Tiling tiling(gemm, shape.tile(gemm.dtype), split_k);
  // Whether one, two, three, four or six fit on a multiprocessor at once, these come in full waves.
  const int64_t blocks = side != nullptr
                             ? tiling.blocks_in_columns(12 * assembly.target().multiprocessors)
                             : tiling.tiles();
  add_tiled_kernels(assembly, tiling, Grid(tiling, blocks, side), "mma_gemm", shape.threads(),
                    [&](const Grid& grid) { print_kernel(tiling, shape, grid); });
}

}  // namespace ferry::core::gpu
