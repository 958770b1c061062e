#include "backends/gpu/gemm/methods.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "backends/gpu/conv/depthwise.hpp"
#include "backends/gpu/elementwise/streaming.hpp"
#include "backends/gpu/gemm/cost_model.hpp"
#include "backends/gpu/gemm/mma_gemm.hpp"
#include "backends/gpu/gemm/operand_sums.hpp"
#include "backends/gpu/gemm/simt_gemm.hpp"
#include "backends/gpu/gemm/tma_gemm.hpp"
#include "backends/gpu/gemm/tma_operand.hpp"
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
    {warp,      128,  256,     128,   2,    4,      3},
    {warp,      128,  256,     64,    2,    4,      4},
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
    {matrices,  192,  128,     128,   4,    2,      1},
    {matrices,  128,  128,     128,   2,    2,      1},
    {matrices,  96,   128,     128,   2,    2,      1},
    {matrices,  256,  64,      64,    4,    1,      1},
    {matrices,  128,  64,      128,   4,    2,      1},
    {matrices,  64,   128,     128,   2,    2,      1},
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

/// In instructions, as a gelu is.
constexpr size_t long_epilogue = 11;

class Lister {
 public:
  Lister(const GpuTarget& target, const Gemm& gemm, std::span<const Tile> tiles)
      : target_(target), gemm_(gemm), tiles_(tiles), costs_(target, gemm) {}

  std::vector<GemmMethod> list() {
    methods_.push_back({"direct-splitk", "direct", costs_.direct_estimate(),
                        [](Assembly& assembly, const Gemm& gemm, SideReducer*) {
                          add_direct_gemm(assembly, gemm, true);
                        }});
    if (gemm_.size(Role::batch) * gemm_.size(Role::row) * gemm_.size(Role::column) == 0 ||
        gemm_.size(Role::k) == 0)
      return methods_;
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
      method.estimate += costs_.side_pass_estimate();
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
        (is_doubled &&
         (gemm_.epilogue.expr->code.size() < long_epilogue || costs_.read_matrices() > 1)))
      return;
    const std::optional<TmaPlan> plan = TmaPlan::of(gemm_, shape, shares_taps, target_);
    if (!plan) return;
    const Tile& tile = shape.tile;
    offer({.name = fmt::format("tma-{}x{}x{}{}{}", tile.rows, tile.columns, tile.k,
                               is_doubled ? "-doubled" : "", shares_taps ? "-shared" : ""),
           .family = "tma",
           .is_versatile = false,
           .gathers_side = !gemm_.summed_role || OperandSums::can_gather(gemm_, tile),
           .patch_columns = MmaEpilogue::patch_columns(tile.columns)},
          plan->gemm, tile, costs_.block(shape, *plan, shares_taps), !shares_taps,
          [shape, shares_taps](Assembly& assembly, const Gemm& gemm, int64_t split_k,
                               SideReducer* side) {
            add_tma_gemm(assembly, gemm, shape, shares_taps, split_k, side);
          });
  }

  void offer(const SimtShape& shape) {
    const Tile& tile = shape.tile;
    if (!is_wanted(tile)) return;
    offer({.name = fmt::format("simt-{}x{}x{}", tile.rows, tile.columns, tile.k),
           .family = "simt",
           .is_versatile = is_versatile(tile)},
          gemm_, tile, costs_.block(shape), true,
          [shape](Assembly& assembly, const Gemm& gemm, int64_t split_k, SideReducer*) {
            add_simt_gemm(assembly, gemm, shape, split_k);
          });
  }

  void offer(const MmaShape& shape) {
    const Tile tile = shape.tile(gemm_.dtype);
    if (!is_wanted(tile)) return;
    const std::optional<BlockCost> cost = costs_.block(shape);
    if (!cost) return;
    offer({.name = fmt::format("{}-{}x{}x{}", shape.cores == warpgroup ? "wgmma" : "mma", tile.rows,
                               tile.columns, tile.k),
           .family = "mma",
           .rounds_to_tf32 = gemm_.dtype == DType::f32,
           .is_versatile = is_versatile(tile),
           .gathers_side = !gemm_.summed_role,
           .patch_columns = MmaEpilogue::patch_columns(tile.columns / shape.across)},
          gemm_, tile, *cost, true,
          [shape](Assembly& assembly, const Gemm& gemm, int64_t split_k, SideReducer* side) {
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
    if (gemm.partner_loop && like.patch_columns % (2 * gemm.partner_distance()) != 0)
      choices.erase(1);
    for (const int64_t split_k : choices) {
      GemmMethod& method = methods_.emplace_back(like);
      if (split_k > 1) method.name += fmt::format("-splitk{}", split_k);
      method.tile = tile;
      method.estimate = costs_.estimate(Tiling(gemm, tile, split_k), cost);
      method.add = [add, split_k](Assembly& assembly, const Gemm& given, SideReducer* side) {
        add(assembly, given, split_k, side);
      };
      method.gathers_side = like.gathers_side &&
                            (gemm.summed_role || (split_k == 1 && gemm.side_role == Role::column));
    }
  }

  const GpuTarget& target_;
  const Gemm& gemm_;
  std::span<const Tile> tiles_;
  CostModel costs_;
  std::vector<GemmMethod> methods_;
};

}  // namespace

std::vector<GemmMethod> gemm_methods(const GpuTarget& target, const Gemm& gemm,
                                     std::span<const Tile> tiles) {
  return Lister(target, gemm, tiles).list();
}

}  // namespace ferry::core::gpu
