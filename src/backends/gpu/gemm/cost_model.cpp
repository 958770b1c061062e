#include "backends/gpu/gemm/cost_model.hpp"

#include <algorithm>
#include <cmath>

#include "backends/gpu/gemm/tma_operand.hpp"
#include "backends/gpu/language/warp.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

// Figures of an H100, for each multiprocessor and cycle.
constexpr double launch_cycles = 4000;
constexpr double latency_cycles = 1000;
constexpr double memory_bytes = 13;
/// From L2: what one multiprocessor alone asks for, and what several ask for
/// together.
constexpr double lone_cache_bytes = 17, cache_bytes = 55;
constexpr double instructions = 128;
/// To start a step's copies and wait for them.
constexpr double least_step_cycles = 150;

/// A soft maximum of times that overlap, such as compute, memory and latency, so that of two
/// memory-bound tilings the one with less arithmetic still wins.
double overlapped(std::initializer_list<double> cycles) {
  double sum = 0;
  for (const double one : cycles) sum += one * one * one;
  return std::cbrt(sum);
}

/// Of one step.
double multiplying_cycles(const MmaShape& shape) {
  const double work = 1.0 * shape.rows * shape.columns * shape.k_bytes;
  if (shape.cores != TensorCores::matrices)
    return work / (shape.cores == TensorCores::warpgroup ? 2200 : 1500);
  // Without asynchronous copies a tile passes through L1 and then into shared memory, which share
  // one port with the warps' loads from there.
  constexpr double port_bytes = 128;
  const int lines = (shape.across + 2) * shape.rows + (shape.down + 2) * shape.columns;
  return overlapped({work / 2100, lines * shape.k_bytes / port_bytes});
}

double bytes_of(const Mapping& mapping) {
  int64_t bytes = 0;
  for (const Operand& operand : mapping.operands) bytes += operand.distinct_bytes();
  return static_cast<double>(bytes);
}

int matrices_read_by(const Mapping& epilogue) {
  return static_cast<int>(std::ranges::count_if(
      std::span(epilogue.operands).first(epilogue.inputs), [](const Operand& input) {
        return !input.is_iota && distinct_elements(input.layout) == input.shape().elements();
      }));
}

}  // namespace

CostModel::CostModel(const GpuTarget& target, const Gemm& gemm)
    : target_(target),
      gemm_(gemm),
      results_(static_cast<double>(gemm.size(Role::batch) * gemm.size(Role::row) *
                                   gemm.size(Role::column))),
      read_matrices_(matrices_read_by(gemm.epilogue)) {}

int CostModel::pieces(const Tile& tile, int most_lanes) const {
  return tile.rows * tile.k / OperandOrder(gemm_, Role::row, most_lanes).lanes.width +
         tile.columns * tile.k / OperandOrder(gemm_, Role::column, most_lanes).lanes.width;
}

BlockCost CostModel::block(const SimtShape& shape) const {
  const Tile& tile = shape.tile;
  const int own = shape.thread_rows * shape.thread_columns;
  const double per_thread = (own + 2.0 * (shape.thread_rows + shape.thread_columns)) * tile.k;
  const double step = (per_thread * shape.threads() + 12.0 * pieces(tile, 4)) / instructions;
  return {65536 / (shape.threads() * (own + 64)), step,
          std::max(latency_cycles / 2, 1.5 * per_thread), true};
}

std::optional<BlockCost> CostModel::block(const MmaShape& shape) const {
  const Tile tile = shape.tile(gemm_.dtype);
  const bool is_opaque = shape.cores == TensorCores::matrices;
  const int loads = pieces(tile, 16 / size_of(gemm_.dtype));
  // A thread keeps the place of each of its loads in registers, and for matrices the values too.
  const int for_each_load = is_opaque ? 5 : 3;
  const int registers =
      tile.rows * tile.columns / shape.threads() + for_each_load * loads / shape.threads() + 40;
  if (registers > target_.thread_registers) return std::nullopt;
  const double step = std::max(multiplying_cycles(shape), 24.0 * loads / instructions);
  const int64_t slots = std::min<int64_t>(shape.slots, Tiling(gemm_, tile, 1).steps_per_split);
  // Vulkan gives a block at most half of a multiprocessor's shared memory.
  const int64_t shared_bytes = target_.shared_bytes * (is_opaque ? 2 : 1);
  const int64_t resident =
      std::max<int64_t>(1, std::min<int64_t>(shared_bytes / (slots * shape.slot_bytes() + 1024),
                                             65536 / (shape.threads() * registers)));
  return BlockCost{.resident = resident,
                   .step_cycles = step,
                   .waiting_cycles = latency_cycles / std::max(shape.slots - 1, 1),
                   .hides_writing = resident > 1,
                   .warps = static_cast<int>(resident) * shape.threads() / warp_threads};
}

BlockCost CostModel::block(const TmaShape& shape, const TmaPlan& plan, bool shares_taps) const {
  const Tile& tile = shape.tile;
  const int taps = shares_taps ? plan.taps->count : 1;
  // Narrow tiles wait for shared memory rather than for the tensor cores.
  const double width = tile.columns < 64 ? 48 + tile.columns / 2.0 : tile.columns;
  // The lines of a window are copied one by one, however short they are.
  const double lines = channels_under_taps(gemm_) == 0 ? 0 : 1.0 * tile.rows / taps;
  const double step = std::max({tile.rows * (width + 32) * tile.k / 1900, least_step_cycles,
                                tile.k < 64 ? lines * (2.5 + tile.k / 32.0) : 0});
  return {.resident = 1,
          .step_cycles = step,
          .waiting_cycles = 0,
          .hides_writing = shape.teams > 1,
          .left_share = 1.0 / taps,
          .right_share = plan.keeps_columns ? 0.0 : 1.0,
          .warps = 4 * shape.down * shape.teams};
}

double CostModel::estimate(const Tiling& tiling, const BlockCost& cost) const {
  const Tile& tile = tiling.tile;
  const auto tiles = static_cast<double>(ceil_div(tiling.tiles(), target_.multiprocessors));
  const auto steps = static_cast<double>(tiling.steps_per_split);
  // A convolution's windows may overlap, or skip pixels.
  const auto asked_for = [&](Role role) {
    return static_cast<double>(gemm_.size(Role::batch) * gemm_.size(role)) * gemm_.size(Role::k) *
           size_of(gemm_.dtype);
  };
  const auto in_memory = [&](Role role) {
    const Mapping& operand = role == Role::row ? gemm_.left : gemm_.right;
    return operand.is_plain() ? std::min(bytes_of(operand), asked_for(role)) : bytes_of(operand);
  };
  const auto fetching = [&](Role role, int outers, int64_t sharers) {
    const double reuse = std::max(1.0, asked_for(role) / std::max(1.0, in_memory(role)));
    return std::min<int64_t>(outers, gemm_.size(role)) *
           std::min<int64_t>(tile.k, gemm_.size(Role::k)) * size_of(gemm_.dtype) /
           std::min(cache_bytes, lone_cache_bytes * sharers * reuse);
  };
  const double step =
      overlapped({cost.step_cycles,
                  cost.left_share * fetching(Role::row, tile.rows, tiling.column_tiles) +
                      cost.right_share * fetching(Role::column, tile.columns, tiling.row_tiles)});
  const double stored =
      bytes_of(gemm_.epilogue) / gemm_.epilogue.operands.back().shape().elements();
  const double writing =
      std::min<int64_t>(tile.rows, gemm_.size(Role::row)) *
      (tile.columns * 0.08 + std::min<int64_t>(tile.columns, gemm_.size(Role::column)) *
                                 (tiling.split_k > 1 ? 2 : stored) / memory_bytes / 2);
  const double busy = cost.hides_writing ? (tiles - 1) * overlapped({steps * step, writing}) +
                                               steps * step + writing
                                         : tiles * (steps * step + writing);
  const double starts = cost.waiting_cycles > 0 ? std::ceil(tiles / cost.resident) : 1;
  const double waiting = starts * (steps * cost.waiting_cycles + 2 * latency_cycles);
  // An epilogue that loads several matrices keeps memory busy only with many warps, and
  // small tiles.
  const double stalls = read_matrices_ > 1
                            ? 1 + 24 / std::pow(std::min(cost.warps, 16), 2) +
                                  (read_matrices_ > 2 ? tile.rows * tile.columns / 256e3 : 0)
                            : 1;
  const double moving =
      (in_memory(Role::row) + in_memory(Role::column) + stalls * stored * results_) /
      (memory_bytes * target_.multiprocessors);
  const double summing = launch_cycles / 2 + results_ * tiling.split_k * 4 /
                                                 (lone_cache_bytes * target_.multiprocessors);
  return overlapped({busy, waiting, moving}) + (tiling.split_k > 1 ? summing : 0);
}

double CostModel::direct_estimate() const {
  const double products = results_ * static_cast<double>(gemm_.size(Role::k));
  return 5 * products / (instructions * target_.multiprocessors) + latency_cycles +
         bytes_of(gemm_.epilogue) / (memory_bytes * target_.multiprocessors);
}

double CostModel::side_pass_estimate() const {
  const int64_t elements = gemm_.summed_role ? gemm_.size(*gemm_.summed_role) * gemm_.size(Role::k)
                                             : static_cast<int64_t>(results_);
  return copy_estimate(target_, elements * size_of(gemm_.dtype) / 2);
}

double least_estimate(const GpuTarget& target, const Gemm& gemm) {
  constexpr double products_per_cycle = 2048;
  return static_cast<double>(gemm.size(Role::batch) * gemm.size(Role::row) *
                             gemm.size(Role::column)) *
         gemm.size(Role::k) / (products_per_cycle * target.multiprocessors);
}

double copy_estimate(const GpuTarget& target, int64_t bytes) {
  return launch_cycles + 2.0 * bytes / (memory_bytes * target.multiprocessors);
}

}  // namespace ferry::core::gpu
