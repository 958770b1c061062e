#include "backends/gpu/gemm/methods.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "backends/gpu/conv/depthwise.hpp"
#include "backends/gpu/elementwise/streaming.hpp"
#include "backends/gpu/gemm/mma_gemm.hpp"
#include "backends/gpu/gemm/operand_sums.hpp"
#include "backends/gpu/gemm/simt_gemm.hpp"
#include "backends/gpu/gemm/tma_gemm.hpp"
#include "backends/gpu/gemm/tma_operand.hpp"
#include "backends/gpu/language/warp.hpp"
#include "base/arithmetic.hpp"
#include "base/format.hpp"

namespace ferry::core::gpu {
namespace {

constexpr SimtShape simt_shapes[] = {
    {{128, 128, 8}, 8, 8}, {{128, 64, 16}, 8, 8}, {{64, 64, 16}, 8, 4},
    {{128, 32, 16}, 8, 4}, {{32, 32, 16}, 4, 4},
};

constexpr auto warp = TensorCores::warp;
constexpr auto warpgroup = TensorCores::warpgroup;
constexpr auto matrices = TensorCores::matrices;

// clang-format off
constexpr MmaShape mma_shapes[] = {
    // cores    rows  columns  bytes  down  across  slots
    {warp,      128,  128,     128,   2,    2,      3},
    {warp,      128,  128,     64,    2,    2,      4},
    {warp,      128,  64,      128,   2,    2,      3},
    {warp,      128,  64,      64,    2,    2,      4},
    {warp,      64,   128,     128,   2,    2,      3},
    {warp,      64,   64,      128,   2,    2,      3},
    {warp,      128,  32,      128,   4,    1,      3},
    {warp,      128,  16,      128,   4,    1,      3},
    {warp,      32,   32,      128,   2,    2,      3},
    {warpgroup, 128,  256,     128,   2,    1,      4},
    {warpgroup, 256,  128,     128,   2,    1,      4},
    {warpgroup, 128,  128,     128,   2,    1,      3},
    {warpgroup, 128,  128,     64,    2,    1,      4},
    {warpgroup, 256,  64,      128,   2,    1,      2},
    {warpgroup, 128,  64,      128,   1,    1,      3},
    {warpgroup, 64,   256,     128,   1,    2,      2},
    {warpgroup, 64,   128,     128,   1,    1,      3},
    {matrices,  128,  256,     64,    2,    4,      1},
    {matrices,  256,  128,     64,    4,    2,      1},
    {matrices,  128,  128,     64,    2,    2,      2},
    {matrices,  128,  128,     128,   4,    2,      1},
    {matrices,  256,  64,      64,    8,    1,      1},
    {matrices,  128,  64,      64,    2,    2,      2},
    {matrices,  128,  64,      128,   4,    2,      1},
    {matrices,  64,   128,     64,    2,    2,      2},
    {matrices,  64,   64,      128,   2,    2,      1},
    {matrices,  128,  32,      64,    4,    1,      2},
    {matrices,  128,  16,      128,   4,    1,      1},
    {matrices,  32,   32,      128,   2,    2,      2},
};

constexpr TmaShape tma_shapes[] = {
    // rows, columns, K       down  teams
    {{128, 256, 64},  2, 1},
    {{256, 128, 64},  2, 1},
    {{192, 192, 64},  3, 1},
    {{128, 192, 64},  2, 1},
    {{128, 128, 64},  1, 2},
    {{128, 128, 64},  2, 2},
    {{64,  256, 64},  1, 2},
    {{256, 64,  64},  1, 2},
    {{64,  192, 64},  1, 2},
    {{64,  128, 64},  1, 3},
    {{128, 64,  64},  1, 3},
    {{256, 32,  64},  1, 3},
    {{128, 32,  64},  1, 3},
    {{256, 16,  64},  1, 3},
    {{64,  64,  64},  1, 1},
    {{64,  32,  64},  1, 1},
};

constexpr StencilShape stencil_shapes[] = {{4, 2, 4}, {4, 1, 8}, {2, 4, 8}, {2, 2, 8}, {8, 1, 2}, {4, 1, 4},
    {4, 1, 14, true}, {4, 1, 8, true}};
// clang-format on

/// Where tensor cores are emulated, one small shape is there for the tests to run.
constexpr MmaShape emulated_shape = {warp, 32, 32, 64, 1, 2, 3};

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
/// In instructions, as a gelu is.
constexpr size_t long_epilogue = 11;

/// What one block of a tiled kernel costs.
struct BlockCost {
  int64_t resident;    ///< How many fit on a multiprocessor at once.
  double step_cycles;  ///< With the multiprocessor to itself, and nothing to wait for.
  double
      waiting_cycles;  ///< What a step takes at the least; zero if the block stays for many tiles.
  bool hides_writing;  ///< Behind another tile's steps.
  /// The shares of the left and the right tile that a step has to fetch.
  double left_share = 1, right_share = 1;
  int warps = 16;         ///< Those on a multiprocessor that write results.
  int patch_columns = 1;  ///< Among which a result can be given its partner.
};

/// A soft maximum of times that overlap, such as compute, memory and latency, so that of two
/// memory-bound tilings the one with less arithmetic still wins.
double overlapped(std::initializer_list<double> cycles) {
  double sum = 0;
  for (const double one : cycles) sum += one * one * one;
  return std::cbrt(sum);
}

double bytes_of(const Mapping& mapping) {
  int64_t bytes = 0;
  for (const Operand& operand : mapping.operands) bytes += operand.distinct_bytes();
  return static_cast<double>(bytes);
}

/// The inputs that have an element for each result.
int matrices_read_by(const Mapping& epilogue) {
  return static_cast<int>(std::ranges::count_if(
      std::span(epilogue.operands).first(epilogue.inputs), [](const Operand& input) {
        return !input.is_iota && distinct_elements(input.layout) == input.shape().elements();
      }));
}

class Lister {
 public:
  Lister(const GpuTarget& target, const Gemm& gemm, std::span<const Tile> tiles)
      : target_(target),
        gemm_(gemm),
        tiles_(tiles),
        results_(static_cast<double>(gemm.size(Role::batch) * gemm.size(Role::row) *
                                     gemm.size(Role::column))),
        read_matrices_(matrices_read_by(gemm.epilogue)) {}

  std::vector<GemmMethod> list() {
    const double products = results_ * static_cast<double>(gemm_.size(Role::k));
    methods_.push_back({"direct-splitk", "direct",
                        5 * products / (instructions * target_.multiprocessors) + latency_cycles +
                            bytes_of(gemm_.epilogue) / (memory_bytes * target_.multiprocessors),
                        [](Assembly& assembly, const Gemm& gemm, SideReducer*) {
                          add_direct_gemm(assembly, gemm, true);
                        }});
    if (products == 0) return methods_;
    if (suits_stencil(gemm_)) {
      for (const StencilShape& shape : stencil_shapes) offer(shape);
      return with_side_passes();
    }
    if (!gemm_.exact) {
      for (const SimtShape& shape : simt_shapes) offer(shape);
    }
    if (gemm_.dtype == DType::f64) return methods_;
    if (gemm_.dtype != DType::f32 && !is_f16_or_bf16(gemm_.dtype)) return with_side_passes();
    if (target_.has_tma) offer_tma_shapes();
    for (const MmaShape& shape : mma_shapes) {
      if (shape.is_on(target_, gemm_.dtype)) offer(shape);
    }
    if (target_.emulates_mma) {
      offer(emulated_shape);
      methods_.back().estimate = std::numeric_limits<double>::infinity();
    }
    return with_side_passes();
  }

 private:
  /// Adds the cost of a side reduction to the methods that leave it to a pass of its own.
  std::vector<GemmMethod> with_side_passes() {
    for (GemmMethod& method : methods_) {
      if ((gemm_.epilogue.side_elements == nullptr && !gemm_.summed_role) || method.gathers_side)
        continue;
      const int64_t elements = gemm_.summed_role
                                   ? gemm_.size(*gemm_.summed_role) * gemm_.size(Role::k)
                                   : static_cast<int64_t>(results_);
      method.estimate += copy_estimate(target_, elements * size_of(gemm_.dtype) / 2);
    }
    return std::move(methods_);
  }

  bool is_wanted(const Tile& tile) const {
    return tiles_.empty() || std::ranges::count(tiles_, tile) > 0;
  }

  void offer(const StencilShape& shape) {
    if (!takes_shape(gemm_, shape)) return;
    const bool suits_window = shape.loops_over_taps == (gemm_.size(Role::k) > 9);
    methods_.push_back(
        {.name = fmt::format("stencil-{}x{}x{}{}", shape.channels, shape.rows, shape.columns,
                             shape.loops_over_taps ? "-looped" : ""),
         .family = shape.loops_over_taps ? "looped stencil" : "stencil",
         .estimate = methods_[0].estimate * (suits_window ? 0.45 : 0.5),
         .add = [shape](Assembly& assembly, const Gemm& gemm,
                        SideReducer* side) { add_stencil(assembly, gemm, shape, side); },
         .is_versatile = false,
         .gathers_side = (gemm_.side_role == Role::batch || gemm_.side_keeps_samples) &&
                         gemm_.size(Role::column) == 1});
  }

  /// A step stays within one tap, so few channels are better off with short steps.
  void offer_tma_shapes() {
    const int64_t channels = channels_under_taps(gemm_);
    for (const int k : {64, 32, 16}) {
      if (k < 64 && round_up(channels, k) == round_up(channels, 2 * k)) continue;
      for (TmaShape shape : tma_shapes) {
        shape.tile.k = k;
        for (const bool shares_taps : {false, true}) offer(shape, shares_taps);
      }
    }
  }

  void offer(const TmaShape& shape, bool shares_taps) {
    // Two warpgroups to a team are for an epilogue that one could not finish in the other's turn.
    const bool is_doubled = shape.down > 1 && shape.teams > 1;
    if (!is_wanted(shape.tile) ||
        (is_doubled && (gemm_.epilogue.expr->code.size() < long_epilogue || read_matrices_ > 1)))
      return;
    const std::optional<TmaPlan> plan = TmaPlan::of(gemm_, shape, shares_taps, target_);
    if (!plan) return;
    const Tile& tile = shape.tile;
    // Narrow tiles wait for shared memory rather than for the tensor cores.
    const double width = tile.columns < 64 ? 48 + tile.columns / 2.0 : tile.columns;
    // The lines of a window are copied one by one, however short they are.
    const double lines = channels_under_taps(gemm_) == 0
                             ? 0
                             : 1.0 * tile.rows / (shares_taps ? plan->taps->count : 1);
    const double step = std::max({tile.rows * (width + 32) * tile.k / 1900, least_step_cycles,
                                  tile.k < 64 ? lines * (2.5 + tile.k / 32.0) : 0});
    offer({.name = fmt::format("tma-{}x{}x{}{}{}", tile.rows, tile.columns, tile.k,
                               is_doubled ? "-doubled" : "", shares_taps ? "-shared" : ""),
           .family = "tma",
           .is_versatile = false,
           .gathers_side = !gemm_.summed_role || OperandSums::can_gather(gemm_, tile)},
          plan->gemm, tile,
          {1, step, 0, shape.teams > 1, shares_taps ? 1.0 / plan->taps->count : 1,
           plan->keeps_columns ? 0.0 : 1.0, 4 * shape.down * shape.teams,
           MmaEpilogue::patch_columns(tile.columns)},
          !shares_taps,
          [shape, shares_taps](Assembly& assembly, const Gemm& gemm, int64_t split_k,
                               SideReducer* side) {
            add_tma_gemm(assembly, gemm, shape, shares_taps, split_k, side);
          });
  }

  /// The loads that a block makes for one step.
  int pieces(const Tile& tile, int most_lanes) const {
    return tile.rows * tile.k / OperandOrder(gemm_, Role::row, most_lanes).lanes.width +
           tile.columns * tile.k / OperandOrder(gemm_, Role::column, most_lanes).lanes.width;
  }

  void offer(const SimtShape& shape) {
    const Tile& tile = shape.tile;
    if (!is_wanted(tile)) return;
    const int own = shape.thread_rows * shape.thread_columns;
    const double per_thread = (own + 2.0 * (shape.thread_rows + shape.thread_columns)) * tile.k;
    const double step = (per_thread * shape.threads() + 12.0 * pieces(tile, 4)) / instructions;
    offer({.name = fmt::format("simt-{}x{}x{}", tile.rows, tile.columns, tile.k),
           .family = "simt",
           .is_versatile = is_versatile(tile)},
          gemm_, tile,
          {65536 / (shape.threads() * (own + 64)), step,
           std::max(latency_cycles / 2, 1.5 * per_thread), true},
          true, [shape](Assembly& assembly, const Gemm& gemm, int64_t split_k, SideReducer*) {
            add_simt_gemm(assembly, gemm, shape, split_k);
          });
  }

  void offer(const MmaShape& shape) {
    const Tile tile = shape.tile(gemm_.dtype);
    if (!is_wanted(tile)) return;
    const int loads = pieces(tile, 16 / size_of(gemm_.dtype));
    // A thread keeps the place of each of its loads in registers, and for matrices the values too.
    const int for_each_load = shape.cores == matrices ? 6 : 3;
    const int registers =
        tile.rows * tile.columns / shape.threads() + for_each_load * loads / shape.threads() + 40;
    if (registers > target_.thread_registers) return;
    const double rate = shape.cores == warpgroup ? 2200 : 1500;
    const double step =
        std::max(tile.rows * tile.columns * shape.k_bytes / rate, 24.0 * loads / instructions);
    const int64_t slots = std::min<int64_t>(shape.slots, Tiling(gemm_, tile, 1).steps_per_split);
    // Vulkan gives a block at most half of a multiprocessor's shared memory.
    const int64_t shared_bytes = target_.shared_bytes * (shape.cores == matrices ? 2 : 1);
    const int64_t resident = std::min<int64_t>(shared_bytes / (slots * shape.slot_bytes() + 1024),
                                               65536 / (shape.threads() * registers));
    offer({.name = fmt::format("{}-{}x{}x{}", shape.cores == warpgroup ? "wgmma" : "mma", tile.rows,
                               tile.columns, tile.k),
           .family = "mma",
           .rounds_to_tf32 = gemm_.dtype == DType::f32,
           .is_versatile = is_versatile(tile),
           .gathers_side = !gemm_.summed_role},
          gemm_, tile,
          {std::max<int64_t>(resident, 1), step, latency_cycles / std::max(shape.slots - 1, 1),
           resident > 1, 1, 1,
           static_cast<int>(std::max<int64_t>(resident, 1)) * shape.threads() / warp_threads,
           MmaEpilogue::patch_columns(tile.columns / shape.across)},
          true, [shape](Assembly& assembly, const Gemm& gemm, int64_t split_k, SideReducer* side) {
            add_mma_gemm(assembly, gemm, shape, split_k, side);
          });
  }

  bool is_versatile(const Tile& tile) const {
    return target_.compiles_slowly || (tile.rows == 64 && tile.columns == 64);
  }

  /// Offers the tiling whole, and if it `may_split`, with split-K so as to fill the GPU once or
  /// twice over.
  template <class Add>
  void offer(const GemmMethod& like, const Gemm& gemm, const Tile& tile, const BlockCost& cost,
             bool may_split, const Add& add) {
    // A sum with stray NaNs is made again, whole.
    may_split = may_split && !gemm.exact;
    const Tiling whole(gemm, tile, 1);
    const int64_t places = target_.multiprocessors * std::min<int64_t>(cost.resident, 8);
    std::set<int64_t> choices = {1};
    for (const int64_t blocks : {places / 2, places, 2 * places, 3 * places}) {
      const int64_t wanted = std::min(blocks / whole.tiles(), whole.steps_per_split / 4);
      if (wanted > 1 && may_split && !target_.compiles_slowly)
        choices.insert(Tiling(gemm, tile, wanted).split_k);
    }
    if (target_.compiles_slowly && may_split && whole.steps_per_split >= 8 &&
        whole.tiles() < places)
      choices = {2};
    if (gemm.partner_loop && cost.patch_columns % (2 * gemm.partner_distance()) != 0)
      choices.erase(1);
    for (const int64_t split_k : choices) {
      GemmMethod& method = methods_.emplace_back(like);
      if (split_k > 1) method.name += fmt::format("-splitk{}", split_k);
      method.tile = tile;
      method.estimate = estimate(Tiling(gemm, tile, split_k), cost);
      method.add = [add, split_k](Assembly& assembly, const Gemm& given, SideReducer* side) {
        add(assembly, given, split_k, side);
      };
      method.gathers_side = like.gathers_side &&
                            (gemm.summed_role || (split_k == 1 && gemm.side_role == Role::column));
    }
  }

  double estimate(const Tiling& tiling, const BlockCost& cost) const {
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

  const GpuTarget& target_;
  const Gemm& gemm_;
  std::span<const Tile> tiles_;
  double results_;
  int read_matrices_;
  std::vector<GemmMethod> methods_;
};

}  // namespace

std::vector<GemmMethod> gemm_methods(const GpuTarget& target, const Gemm& gemm,
                                     std::span<const Tile> tiles) {
  return Lister(target, gemm, tiles).list();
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
