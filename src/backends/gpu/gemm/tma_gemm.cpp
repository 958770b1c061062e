#include "backends/gpu/gemm/tma_gemm.hpp"

#include <algorithm>

#include "backends/gpu/gemm/epilogue.hpp"
#include "backends/gpu/gemm/swizzled_operand.hpp"
#include "backends/gpu/gemm/tma_operand.hpp"
#include "base/arithmetic.hpp"
#include "ferry/error.hpp"

namespace ferry::core::gpu {
namespace {

constexpr int most_slots = 10;
constexpr int swizzle_period = 1024;
constexpr int signal_bytes = 512;
constexpr int warps_in_group = warpgroup_threads / warp_threads;

/// The registers of a thread that copies and of one that multiplies, by the warpgroups that
/// multiply.
constexpr std::pair<int, int> registers[] = {{}, {}, {40, 232}, {32, 160}};

WarpShares shares_of(const TmaShape& shape) {
  return {shape.tile.rows / shape.down / warpgroup_rows, warpgroup_rows, shape.tile.columns,
          shape.down * shape.teams * warps_in_group, 1};
}

int extra_lines(const TmaPlan& plan) {
  return plan.taps ? static_cast<int>(plan.taps->reach()) : 0;
}

/// The tiles of the two operands in shared memory. Each step has a slot in a ring of signals, but a
/// left tile may last for several steps, and the right ones for good.
struct Rings {
  Rings(const TmaPlan& plan, const GpuTarget& target)
      : left_bytes(static_cast<int>(round_up(
            2 * (plan.shape.tile.rows + extra_lines(plan)) * plan.shape.tile.k, swizzle_period))),
        right_bytes(2 * plan.shape.tile.columns * plan.shape.tile.k),
        steps_per_left(plan.taps ? static_cast<int>(plan.taps->count) : 1) {
    const int64_t room =
        target.shared_bytes - MmaEpilogue::staging_bytes(shares_of(plan.shape)) - signal_bytes;
    for (slots = most_slots; slots > 0; --slots) {
      // When a slot is free again, so must be the left tile that its step will replace.
      lefts = static_cast<int>(ceil_div(slots - 1, steps_per_left)) + 1;
      rights = plan.keeps_columns ? ceil_div(plan.gemm.size(Role::k), plan.shape.tile.k) : slots;
      if (bytes() <= room) break;
    }
  }

  int64_t bytes() const { return lefts * left_bytes + rights * right_bytes; }

  int left_bytes, right_bytes, steps_per_left;
  int slots = 0, lefts = 0;
  int64_t rights = 0;
};

class HopperKernel {
 public:
  HopperKernel(const TmaPlan& plan, const Tiling& tiling, const Grid& grid)
      : plan_(plan),
        tiling_(tiling),
        shape_(plan.shape),
        grid_(grid),
        left_(*TmaOperand::of(plan.gemm, Role::row, shape_.tile, extra_lines(plan))),
        right_(*TmaOperand::of(plan.gemm, Role::column, shape_.tile)),
        shares_(shares_of(shape_)),
        rings_(plan, Kernel::current().target()),
        slots_(static_cast<int>(std::min<int64_t>(
            rings_.slots, ceil_div(tiling.tiles(), grid.blocks) * tiling.steps_per_split))),
        lefts_(std::min(rings_.lefts, slots_)),
        memory_(Kernel::current().allocate_shared(std::max<int64_t>(
            lefts_ * rings_.left_bytes +
                (plan.keeps_columns ? rings_.rights : slots_) * rings_.right_bytes,
            MmaEpilogue::finishing_bytes(tiling, grid, shares_)))),
        staging_(Kernel::current().allocate_shared(MmaEpilogue::staging_bytes(shares_))),
        filled_(slots_, 1),
        emptied_(slots_, shape_.down * warps_in_group),
        turns_(shape_.teams, shape_.down * warps_in_group) {}

  void print() const {
    barrier();
    const Value warp = uniform(thread_index() / warp_threads);
    when(warp < warps_in_group, [&] {
      if (groups() > 1) give_up_registers(registers[groups()].first);
      when(warp == 0, [&] { copy_tiles(); });
      leave_kernel();
    });
    if (groups() > 1) take_registers(registers[groups()].second);
    multiply_tiles(warp - warps_in_group);
  }

 private:
  int groups() const { return shape_.down * shape_.teams; }

  // `step` counts through all the block's tiles, and `first` is where the present one began.

  Place left_place(Value step) const {
    return {memory_, step / rings_.steps_per_left % lefts_, rings_.left_bytes};
  }
  Place right_place(Value step, Value first) const {
    return {{memory_.buffer, memory_.start + lefts_ * rings_.left_bytes},
            plan_.keeps_columns ? step - first : step % slots_,
            rings_.right_bytes};
  }

  /// Shared taps come one after the other, for the same channels.
  Value k_of(Value step_in_tile) const {
    if (!plan_.taps) return step_in_tile * size(shape_.tile.k);
    const SharedTaps& taps = *plan_.taps;
    const Values place = unravel(step_in_tile, {1, taps.channels / shape_.tile.k, taps.count});
    return (place[0] * taps.count + place[2]) * size(taps.channels) + place[1] * shape_.tile.k;
  }

  /// How many lines into the left tile the step's rows begin.
  Value first_line_of(Value step) const {
    if (!plan_.taps) return 0;
    return step % plan_.taps->count * plan_.taps->step +
           (plan_.taps->step < 0 ? plan_.taps->reach() : 0);
  }

  /// Calls `body` for each of the block's tiles, with the steps that the ring has seen before it
  /// and after it.
  void for_each_tile(
      const std::function<void(const Block&, Value ordinal, Value first, Value end)>& body) const {
    const Variable done(0);
    const Variable ordinal(0);
    const int64_t last_steps = ceil_div(tiling_.gemm.size(Role::k), shape_.tile.k) -
                               (tiling_.split_k - 1) * tiling_.steps_per_split;
    loop(block_index(), tile_count(tiling_.tiles()), tile_count(grid_.blocks), [&](Value number) {
      const Block block(tiling_, number);
      const Value first = done.get();
      const Value end = first + convert(select(block.split == size(tiling_.split_k - 1),
                                               size(last_steps), block.steps),
                                        Type::i32);
      body(block, ordinal.get(), first, end);
      done.set(end);
      ordinal.set(ordinal.get() + 1);
    });
  }

  void copy_tiles() const {
    const int left_map = Kernel::current().add_map(left_.map());
    const int right_map = Kernel::current().add_map(right_.map());
    for_each_tile([&](const Block& block, Value ordinal, Value first, Value end) {
      loop(first, end, 1, [&](Value step) {
        const Value slot = step % slots_;
        const Value k = block.first_k + k_of(step - first);
        const Value needs_left = step % rings_.steps_per_left == 0;
        const Value needs_right = plan_.keeps_columns ? ordinal == 0 : Value(true);
        emptied_.wait(slot, step / slots_ - 1);
        when(is_elected(), [&] {
          filled_.announce_bytes(slot, select(needs_left, left_.tile_bytes(), 0) +
                                           select(needs_right, right_.tile_bytes(), 0));
          when(needs_left,
               [&] { left_.copy(block, k, left_map, left_place(step), filled_.place_of(slot)); });
          when(needs_right, [&] {
            right_.copy(block, k, right_map, right_place(step, first), filled_.place_of(slot));
          });
        });
      });
    });
  }

  void multiply_tiles(Value warp) const {
    const Value team = warp / warps_in_group / shape_.down;
    const Value first_row = warp / warps_in_group % shape_.down * (shape_.tile.rows / shape_.down);
    const MmaEpilogue results(tiling_, grid_, shares_,
                              {warp, first_row + warp % warps_in_group * 16, 0, warp}, staging_);
    const Value leads_warp = thread_index() % warp_threads == 0;
    for_each_tile([&](const Block& block, Value ordinal, Value first, Value end) {
      when(shape_.teams == 1 ? Value(true) : ordinal % shape_.teams == team, [&] {
        results.prefetch(block);
        const Variables sums(Values(static_cast<size_t>(shares_.strips * shares_.columns / 2),
                                    convert(0, Type::f32)));
        // Without turns, a team could mistake an earlier round of a slot for its own.
        if (shape_.teams > 1)
          turns_.wait(team, ordinal / shape_.teams - convert(team == 0, Type::i32));
        loop(first, end, 1, [&](Value step) {
          filled_.wait(step % slots_, step / slots_);
          multiply(sums, left_place(step), first_row + first_line_of(step),
                   right_place(step, first));
          wait_for_warpgroup_products(1);
          when(leads_warp & (step > first), [&] { emptied_.arrive((step - 1) % slots_); });
        });
        if (shape_.teams > 1) when(leads_warp, [&] { turns_.arrive((team + 1) % shape_.teams); });
        wait_for_warpgroup_products(0);
        when(leads_warp, [&] { emptied_.arrive((end - 1) % slots_); });
        results.write(block, sums.get());
      });
    });
    results.finish(memory_, [&] { partial_barrier(groups() * warpgroup_threads); });
  }

  void multiply(const Variables& sums, const Place& left, Value first_line,
                const Place& right) const {
    const Values all = sums.registers();
    const int per_strip = shares_.columns / 2;
    begin_warpgroup_products();
    for (int slab = 0; slab < 2 * shape_.tile.k / slab_bytes; ++slab) {
      for (int strip = 0; strip < shares_.strips; ++strip) {
        const auto own = all.begin() + strip * per_strip;
        multiply_in_warpgroup(Values(own, own + per_strip),
                              left_.matrix(left, slab, first_line, strip * warpgroup_rows),
                              right_.matrix(right, slab, 0, 0), tiling_.gemm.dtype);
      }
    }
    commit_warpgroup_products();
  }

  const TmaPlan& plan_;
  const Tiling& tiling_;
  const TmaShape& shape_;
  const Grid& grid_;
  TmaOperand left_, right_;
  WarpShares shares_;
  Rings rings_;
  int slots_, lefts_;
  Region memory_, staging_;
  Signals filled_, emptied_, turns_;
};

}  // namespace

std::optional<TmaPlan> TmaPlan::of(const Gemm& gemm, const TmaShape& shape, bool shares_taps,
                                   const GpuTarget& target) {
  TmaPlan plan{gemm, shape};
  if (shares_taps) {
    plan.taps = SharedTaps::of(gemm, shape.tile.k);
    if (!plan.taps) return {};
    plan.gemm = plan.taps->with_margins(gemm);
  }
  if (!TmaOperand::of(plan.gemm, Role::row, shape.tile, extra_lines(plan)) ||
      !TmaOperand::of(plan.gemm, Role::column, shape.tile)) {
    return {};
  }
  const Tiling tiling(plan.gemm, shape.tile, 1);
  plan.keeps_columns = gemm.size(Role::batch) == 1 &&
                       tiling.tiles() >= 2 * target.multiprocessors &&
                       8 * tiling.column_tiles <= std::max(8, target.multiprocessors);
  // Memory is kept busy only with this much on its way.
  const Rings rings(plan, target);
  if (rings.slots < 3 || rings.lefts < 3 || rings.lefts * rings.left_bytes < 48 << 10)
    plan.keeps_columns = false;
  if (Rings(plan, target).slots < 3) return {};
  return plan;
}

void add_tma_gemm(Assembly& assembly, const Gemm& gemm, const TmaShape& shape, bool shares_taps,
                  int64_t split_k, SideReducer* side) {
  // It may have been another phase of the same data gradient that was asked about.
  std::optional<TmaPlan> plan = TmaPlan::of(gemm, shape, shares_taps, assembly.target());
  if (!plan) plan = TmaPlan::of(gemm, shape, false, assembly.target());
  if (!plan) throw DeviceError("it needs factors that TMA can read");
  const Tiling tiling(plan->gemm, shape.tile, split_k);
  if (tiling.split_k > 1) plan->keeps_columns = false;
  const int64_t most = assembly.target().multiprocessors;
  const int64_t blocks = side != nullptr || plan->keeps_columns ? tiling.blocks_in_columns(most)
                                                                : std::min(tiling.tiles(), most);
  add_tiled_kernels(assembly, tiling, Grid(tiling, blocks, side), "tma_gemm",
                    (shape.down * shape.teams + 1) * warpgroup_threads,
                    [&](const Grid& grid) { HopperKernel(*plan, tiling, grid).print(); });
}

}  // namespace ferry::core::gpu
