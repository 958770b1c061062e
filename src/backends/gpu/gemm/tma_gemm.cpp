#include "backends/gpu/gemm/tma_gemm.hpp"

#include <algorithm>
#include <utility>

#include "backends/gpu/gemm/epilogue.hpp"
#include "backends/gpu/gemm/operand_sums.hpp"
#include "backends/gpu/gemm/swizzled_operand.hpp"
#include "backends/gpu/gemm/tma_operand.hpp"
#include "base/arithmetic.hpp"
#include "ferry/error.hpp"

namespace ferry::core::gpu {
namespace {

/// The ring holds no more of K than this.
constexpr int deepest_ring = 640;
constexpr int swizzle_period = 1024;
constexpr int signal_bytes = 1024;
constexpr int warps_in_group = warpgroup_threads / warp_threads;
/// Of the warpgroup in which one warp copies.
constexpr int spare_warps = warps_in_group - 1;

/// For each thread: as they are dealt out, and once the warpgroups have traded them.
struct Registers {
  int evenly, copying, multiplying;
};
/// By the warpgroups that multiply.
constexpr Registers registers[] = {{255, 255, 255}, {168, 40, 232}, {128, 32, 160}, {96, 32, 112}};

WarpShares shares_of(const TmaShape& shape) {
  return {shape.tile.rows / shape.down / warpgroup_rows, warpgroup_rows, shape.tile.columns,
          shape.down * shape.teams * warps_in_group, 1};
}

int extra_lines(const TmaPlan& plan) {
  return plan.taps ? static_cast<int>(plan.taps->reach()) : 0;
}

int64_t staging_bytes(const TmaPlan& plan) {
  const WarpShares shares = shares_of(plan.shape);
  return plan.matrices ? shares.warps * plan.matrices->staging_bytes()
                       : MmaEpilogue::staging_bytes(shares);
}

/// The tiles of the two operands in shared memory. Each step has a slot in a ring of signals, but a
/// left tile may last for several steps, and the right ones for good.
struct Rings {
  Rings(const TmaPlan& plan, const GpuTarget& target)
      : left_bytes(static_cast<int>(round_up(
            2 * (plan.shape.tile.rows + extra_lines(plan)) * plan.shape.tile.k, swizzle_period))),
        right_bytes(2 * plan.shape.tile.columns * plan.shape.tile.k),
        steps_per_left(plan.taps ? static_cast<int>(plan.taps->count) : 1) {
    const int64_t room = target.shared_bytes - staging_bytes(plan) - signal_bytes;
    for (slots = deepest_ring / plan.shape.tile.k; slots > 0; --slots) {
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
        memory_(Kernel::current().allocate_shared(round_up(
            std::max<int64_t>(
                lefts_ * rings_.left_bytes +
                    (plan.keeps_columns ? rings_.rights : slots_) * rings_.right_bytes,
                (plan.matrices ? TmaEpilogue::finishing_bytes : MmaEpilogue::finishing_bytes)(
                    tiling, grid, shares_) -
                    staging_bytes(plan)),
            swizzle_period))),
        staging_(Kernel::current().allocate_shared(staging_bytes(plan))),
        filled_(slots_, 1),
        emptied_(slots_,
                 (shape_.down * warps_in_group + (plan.operand_sums != nullptr ? spare_warps : 0)) *
                     (plan.multicast ? 2 : 1)),
        turns_(shape_.teams, shape_.down * warps_in_group),
        arrived_(plan.matrices ? shares_.warps * plan.matrices->input_slots : 0, 1) {}

  void print() const {
    if (plan_.trades_registers) Kernel::current().make_whole_program();
    plan_.multicast ? join_pair() : barrier();
    const Value warp = uniform(thread_index() / warp_threads);
    when(warp < warps_in_group, [&] {
      if (plan_.trades_registers) give_up_registers(registers[groups() - 1].copying);
      when(warp == 0, [&] { copy_tiles(); });
      if (plan_.operand_sums != nullptr) when(warp > 0, [&] { sum_operand(warp - 1); });
      leave_kernel();
    });
    if (plan_.trades_registers) take_registers(registers[groups() - 1].multiplying);
    Kernel::current().take_all_registers();
    const Value own = warp - warps_in_group;
    const WarpSeat seat{own, first_row_of(own) + own % warps_in_group * 16, 0, own};
    if (plan_.matrices) {
      multiply_tiles(
          own, TmaEpilogue(tiling_, grid_, shares_, seat, *plan_.matrices, staging_, arrived_));
    } else {
      multiply_tiles(own, MmaEpilogue(tiling_, grid_, shares_, seat, staging_));
    }
  }

 private:
  int groups() const { return shape_.down * shape_.teams; }

  /// That of the warp's warpgroup.
  Value first_row_of(Value warp) const {
    return warp / warps_in_group % shape_.down * (shape_.tile.rows / shape_.down);
  }

  // `step` counts through all the block's tiles, and `first` is where the present one began.

  Place left_place(Value step) const {
    return {memory_, step / rings_.steps_per_left % lefts_, rings_.left_bytes};
  }
  Place right_place(Value step, Value first) const {
    return {{memory_.buffer, memory_.start + lefts_ * rings_.left_bytes},
            plan_.keeps_columns ? step - first : step % slots_,
            rings_.right_bytes};
  }

  int64_t all_steps() const { return ceil_div(tiling_.gemm.size(Role::k), shape_.tile.k); }

  /// Splits that all run at once take the steps in turn, so that together they go through memory
  /// from its start, which the kernel before has left in L2. In several waves, each would then read
  /// again what the windows of the others had covered, so they take a range each.
  Value step_of(const Block& block, Value step_in_tile) const {
    const int64_t splits = tiling_.split_k;
    if (splits == 1 || !Kernel::current().options().specialised || tiling_.tiles() <= grid_.blocks)
      return step_in_tile * size(splits) + block.split;
    return block.split * size(all_steps() / splits) +
           smaller(block.split, convert(size(all_steps() % splits), block.split.type)) +
           step_in_tile;
  }

  /// Shared taps come one after the other, for the same channels.
  Value k_of(const Block& block, Value step_in_tile) const {
    if (!plan_.taps) return step_of(block, step_in_tile) * size(shape_.tile.k);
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
  /// and after it. Returns the steps of them all.
  Value for_each_tile(
      const std::function<void(const Block&, Value ordinal, Value first, Value end)>& body) const {
    const Variable done(0);
    const Variable ordinal(0);
    loop(block_index(), tile_count(tiling_.tiles()), tile_count(grid_.blocks), [&](Value number) {
      const Block block(tiling_, number);
      const Value first = done.get();
      const Value steps = size(all_steps() / tiling_.split_k) +
                          select(block.split < size(all_steps() % tiling_.split_k), 1, 0);
      const Value end = first + convert(steps, Type::i32);
      body(block, ordinal.get(), first, end);
      done.set(end);
      ordinal.set(ordinal.get() + 1);
    });
    return done.get();
  }

  void copy_tiles() const {
    const int left_map = Kernel::current().add_map(left_.map());
    const int right_map = Kernel::current().add_map(right_.map());
    const Value rank = convert(block_index(), Type::i32) % 2;
    const Value steps =
        for_each_tile([&](const Block& block, Value ordinal, Value first, Value end) {
          loop(first, end, 1, [&](Value step) {
            const Value slot = step % slots_;
            const Value k = k_of(block, step - first);
            const Value needs_left = step % rings_.steps_per_left == 0;
            const Value needs_right = plan_.keeps_columns ? ordinal == 0 : Value(true);
            emptied_.wait(slot, step / slots_ - 1);
            when(is_elected(), [&] {
              filled_.announce_bytes(slot, select(needs_left, left_.tile_bytes(), 0) +
                                               select(needs_right, right_.tile_bytes(), 0));
              // The blocks of a pair take turns to copy what they share.
              const auto is_own = [&](Role role) {
                return plan_.multicast == role ? step % 2 == rank : Value(true);
              };
              when(needs_left & is_own(Role::row), [&] {
                left_.copy(block, k, left_map, left_place(step), filled_.place_of(slot),
                           plan_.multicast == Role::row);
              });
              when(needs_right & is_own(Role::column), [&] {
                right_.copy(block, k, right_map, right_place(step, first), filled_.place_of(slot),
                            plan_.multicast == Role::column);
              });
            });
          });
        });
    // The other block's warps arrive at this one's signals, so it has to outlast them.
    if (plan_.multicast) {
      loop(steps, steps + slots_, 1,
           [&](Value step) { emptied_.wait(step % slots_, step / slots_ - 1); });
    }
  }

  /// For each warp that has read the step's tiles.
  void release(Value step, Value guard) const {
    const Value lane = thread_index() % warp_threads;
    if (plan_.multicast)
      return when(guard & (lane < 2), [&] { emptied_.arrive_in(lane, step % slots_); });
    when(guard & (lane == 0), [&] { emptied_.arrive(step % slots_); });
  }

  void sum_operand(Value warp) const {
    for_each_tile([&](const Block& block, Value /*ordinal*/, Value first, Value end) {
      const OperandSums sums(block, warp, spare_warps);
      loop(first, end, 1, [&](Value step) {
        filled_.wait(step % slots_, step / slots_);
        sums.add(step - first,
                 plan_.gemm.summed_role == Role::row ? left_place(step) : right_place(step, first));
        // TMA, which writes the slot again, does not wait for loads that are under way.
        publish_to_warpgroups();
        warp_barrier();
        release(step, true);
      });
      sums.leave_in(*plan_.operand_sums, plan_.first_sum_row);
    });
  }

  template <class Epilogue>
  void multiply_tiles(Value warp, const Epilogue& results) const {
    const Value team = warp / warps_in_group / shape_.down, first_row = first_row_of(warp);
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
          release(step - 1, step > first);
        });
        if (shape_.teams > 1) when(leads_warp, [&] { turns_.arrive((team + 1) % shape_.teams); });
        results.write(block, [&] {
          wait_for_warpgroup_products(0);
          release(end - 1, true);
          return sums.get();
        });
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
  Region memory_, staging_;  ///< Side by side, since a side reduction ends in both.
  Signals filled_, emptied_, turns_;
  Signals arrived_;  ///< The inputs of a TmaEpilogue.
};

/// Gives the epilogue to TMA if it can, with as many patches on their way as the operands can spare
/// room for.
void plan_epilogue(TmaPlan& plan, const SideReducer* side, const GpuTarget& target) {
  constexpr int64_t ample_bytes = 128 << 10, most_staging_bytes = 8 << 10;
  constexpr int other_registers = 24;
  const WarpShares shares = shares_of(plan.shape);
  TmaPlan trial = plan;
  trial.matrices = EpilogueMatrices::of(plan.gemm, shares);
  if (!trial.matrices) return;
  const int needed =
      trial.matrices->registers + other_registers +
      (side != nullptr ? Tally::registers(side->reduction(), shares.columns / 4) : 0);
  const Registers& budget = registers[plan.shape.down * plan.shape.teams - 1];
  if (needed > budget.multiplying) return;
  trial.trades_registers = needed >= budget.evenly;
  const auto in_flight = [&](const TmaPlan& one) {
    const Rings rings(one, target);
    return rings.slots < 3 ? 0 : one.keeps_columns ? rings.lefts * rings.left_bytes : rings.bytes();
  };
  const int64_t wanted =
      std::min<int64_t>(in_flight(plan), plan.keeps_columns ? ample_bytes / 2 : ample_bytes);
  const int wanted_slots = std::min(4, Rings(plan, target).slots + 1);
  for (const auto& [inputs, outputs] : {std::pair(2, 2), {2, 1}, {1, 1}}) {
    trial.matrices->input_slots = std::min(inputs, trial.matrices->patches);
    trial.matrices->output_slots = outputs;
    if (trial.matrices->staging_bytes() <= most_staging_bytes && in_flight(trial) >= wanted &&
        (outputs == 1 || Rings(trial, target).slots >= wanted_slots)) {
      plan = trial;
      return;
    }
  }
}

/// With one small tile to a block, the time is all latency, which clusters and tensor maps add to.
bool is_brief(const Tiling& tiling, int64_t blocks) {
  return tiling.tiles() <= blocks && tiling.tile.rows * tiling.tile.columns < 128 * 128 &&
         tiling.steps_per_split < 64;
}

/// Pairs blocks so that they share the larger tile, where there is an even number to pair. L2 is
/// read a quarter to a third less, which is power that the tensor cores can have.
void plan_pairs(TmaPlan& plan, Tiling& tiling, int64_t blocks, bool keeps_to_columns) {
  if (plan.taps || blocks % 2 != 0 || tiling.steps_per_split < 4) return;
  const bool shares_left = tiling.column_tiles % 2 == 0;
  const bool shares_right = tiling.row_tiles % 2 == 0 && !keeps_to_columns;
  tiling.stacks_pairs = shares_right && (!shares_left || tiling.tile.columns > tiling.tile.rows);
  if (shares_left || shares_right) plan.multicast = tiling.stacks_pairs ? Role::column : Role::row;
}

}  // namespace

std::optional<TmaPlan> TmaPlan::of(const Gemm& gemm, const TmaShape& shape, bool shares_taps,
                                   const GpuTarget& target) {
  const std::optional<SharedTaps> taps =
      shares_taps ? SharedTaps::of(gemm, shape.tile.k) : std::nullopt;
  if (shares_taps && !taps) return {};
  TmaPlan plan{with_whole_steps(taps ? taps->with_margins(gemm) : gemm, shape.tile.k), shape, taps};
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
  Tiling tiling(plan->gemm, shape.tile, split_k);
  if (side != nullptr && gemm.summed_role) {
    plan->first_sum_row = side->reserve(OperandSums::rows(tiling));
    plan->operand_sums = std::exchange(side, nullptr);
  }
  if (tiling.split_k > 1 || plan->operand_sums != nullptr) plan->keeps_columns = false;
  const int64_t most = assembly.target().multiprocessors;
  const bool keeps_to_columns = side != nullptr || plan->keeps_columns;
  const int64_t blocks =
      keeps_to_columns ? tiling.blocks_in_columns(most) : std::min(tiling.tiles(), most);
  // A kernel for any size is built again for each, so it is kept short, and it must serve odd
  // numbers of tiles too.
  plan->trades_registers =
      assembly.specialises() && side != nullptr && shape.down * shape.teams > 1;
  if (assembly.specialises() && !is_brief(tiling, blocks)) {
    if (tiling.split_k == 1) plan_epilogue(*plan, side, assembly.target());
    plan_pairs(*plan, tiling, blocks, keeps_to_columns);
  }
  add_tiled_kernels(assembly, tiling, Grid(tiling, blocks, side), "tma_gemm",
                    (shape.down * shape.teams + 1) * warpgroup_threads,
                    [&](const Grid& grid) { HopperKernel(*plan, tiling, grid).print(); });
}

}  // namespace ferry::core::gpu
