#include "gpu/kernels/tensor_tiles.hpp"

#include <algorithm>

#include "gpu/kernels/elements.hpp"
#include "gpu/kernels/swizzled_factor.hpp"

namespace ferry::core::gpu {
namespace {

// A warp's sums come in strips of this many rows.
constexpr int strip_rows = 16;

class TensorKernel {
 public:
  TensorKernel(const Tiling& tiling, const TensorShape& shape)
      : shape_(shape),
        block_(tiling),
        by_warpgroups_(shape.cores == TensorCores::warpgroup),
        own_rows_(shape.rows / shape.down),
        own_columns_(shape.columns / shape.across),
        strips_(own_rows_ / strip_spacing()),
        // With slots to spare, one step's products may still be running during the next.
        overlaps_(by_warpgroups_ && shape.slots > 3),
        lead_(shape.slots - (overlaps_ ? 2 : 1)),
        fits_at_once_(block_.steps.is_constant() && tiling.steps_per_split <= lead_),
        memory_(Kernel::current().allocate_shared(std::max<int64_t>(
            (fits_at_once_ ? tiling.steps_per_split : shape.slots) * shape.slot_bytes(),
            shape.threads() / warp_threads * strip_rows * staging_pitch() * 4))),
        left_(block_, Role::row, shape.threads(), memory_, shape.slot_bytes()),
        right_(block_, Role::column, shape.threads(),
               {memory_.buffer, memory_.start + shape.rows * shape.depth_bytes},
               shape.slot_bytes()),
        sums_(Values(static_cast<size_t>(strips_ * own_columns_ / 2), convert(0, Type::f32))) {
    const Value owner = thread_index() / (by_warpgroups_ ? warpgroup_threads : warp_threads);
    first_row_ = owner / shape.across * own_rows_;
    first_column_ = owner % shape.across * own_columns_;
  }

  void accumulate() const {
    for (int step = 0; step < lead_; ++step) {
      if (!fits_at_once_ || step < block_.tiling.steps_per_split) {
        const LaneValues from_left = left_.start(step, step);
        right_.finish(right_.start(step, step), step);
        left_.finish(from_left, step);
      }
      commit_copies();
    }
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
      if (!by_warpgroups_) multiply_by_warps(slot);
      left_.finish(from_left, free_slot);
      right_.finish(from_right, free_slot);
      if (by_warpgroups_) wait_for_warpgroup_products(overlaps_ ? 1 : 0);
    });
    if (overlaps_) wait_for_warpgroup_products(0);
    wait_for_copies(0);
    barrier();
  }

  /// A lane holds its sums in pairs. They pass through shared memory, a strip at a time, to be
  /// written in runs as long as memory likes.
  void write(std::optional<Region> partials) const {
    const Lanes lanes = block_.tiling.result_lanes(partials ? 4 : 8);
    const ResultWriter writer(block_, lanes, partials);
    const Value warp = thread_index() / warp_threads;
    const Value lane = thread_index() % warp_threads;
    const Value staging = warp * (strip_rows * staging_pitch());
    const int across = std::min(warp_threads, staged_columns() / lanes.width);
    const int pieces_across = staged_columns() / lanes.width / across;
    // A lane reads eight sums as two fours. With all the first fours side by side, and all the
    // second ones, neither read has a bank conflict.
    const auto staged = [&](Value column) {
      if (lanes.width < 8) return column;
      return column % 8 / 4 * (staged_columns() / 2 + 4) + column / 8 * 4 + column % 4;
    };
    const Values sums = sums_.get();
    for (int strip = 0; strip < strips_; ++strip) {
      const Value top = first_row_ + strip * strip_spacing() +
                        (by_warpgroups_ ? warp % 4 * strip_rows : Value(0));
      for (int first = 0; first < own_columns_; first += staged_columns()) {
        auto sum = sums.begin() + (strip * own_columns_ + first) / 2;
        for (int column = 0; column < staged_columns(); column += 8) {
          for (int row = 0; row < strip_rows; row += 8, sum += 2) {
            const Value at = staging + (lane / 4 + row) * staging_pitch() + staged(lane % 4 * 2) +
                             staged(column);
            store({memory_, at, 4}, {sum[0], sum[1]});
          }
        }
        warp_barrier();
        // Narrow lanes make for many pieces, which are not worth printing one by one.
        const int pieces = strip_rows * across / warp_threads * pieces_across;
        const int unrolled = std::min(pieces, Kernel::current().traits().is_really_cpu ? 1 : 4);
        loop(0, pieces, unrolled, [&](Value first_piece) {
          for (int i = 0; i < unrolled; ++i) {
            const Value piece = first_piece + i;
            const Value row = piece / pieces_across * (warp_threads / across) + lane / across;
            const Value column = (piece % pieces_across * across + lane % across) * lanes.width;
            Values values;
            for (int done = 0; done < lanes.width; done += 4) {
              const Value at = staging + row * staging_pitch() + staged(column) + staged(done);
              for (const Value& value :
                   load({memory_, at, 4}, Type::f32, std::min(lanes.width, 4))) {
                values.push_back(value);
              }
            }
            writer.write(writer.row(top + row), writer.column(first_column_ + first + column),
                         values);
          }
        });
        warp_barrier();
      }
    }
  }

 private:
  int strip_spacing() const { return by_warpgroups_ ? warpgroup_rows : strip_rows; }
  int staged_columns() const { return std::min(own_columns_, 64); }
  int staging_pitch() const { return staged_columns() + 8; }
  int slabs() const { return shape_.depth_bytes / slab_bytes; }

  void multiply_by_warps(Value slot) const {
    for (int slab = 0; slab < slabs(); ++slab) {
      const Values rows = left_.fragments(slot, slab, first_row_, own_rows_);
      multiply_in_warp(sums_, rows, right_.fragments(slot, slab, first_column_, own_columns_),
                       block_.tiling.product.dtype);
    }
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
                              right_.matrix(slot, slab, first_column_),
                              block_.tiling.product.dtype);
      }
    }
    commit_warpgroup_products();
  }

  const TensorShape& shape_;
  Block block_;
  bool by_warpgroups_;
  int own_rows_, own_columns_, strips_;
  bool overlaps_;
  int lead_;  ///< How many steps the copies are ahead of the products.
  bool fits_at_once_;
  Region memory_;
  SwizzledFactor left_, right_;
  Variables sums_;
  Value first_row_, first_column_;
};

}  // namespace

void add_tensor_tiles(Assembly& assembly, const Product& product, const TensorShape& shape,
                      int64_t splits) {
  const Tiling tiling(product, shape.tile(product.dtype), splits);
  add_tiled_kernels(assembly, tiling, "tensor_tiles", shape.threads(),
                    [&](std::optional<Region> partials) {
                      const TensorKernel kernel(tiling, shape);
                      kernel.accumulate();
                      kernel.write(partials);
                    });
}

}  // namespace ferry::core::gpu
