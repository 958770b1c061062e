#include "gpu/kernels/product_methods.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "gpu/kernels/plain_tiles.hpp"
#include "gpu/kernels/streaming.hpp"
#include "gpu/kernels/tensor_tiles.hpp"

namespace ferry::core::gpu {
namespace {

constexpr PlainShape plain_shapes[] = {
    {{128, 128, 8}, 8, 8}, {{128, 64, 16}, 8, 8}, {{64, 64, 16}, 8, 4},
    {{128, 32, 16}, 8, 4}, {{32, 32, 16}, 4, 4},
};

constexpr auto warp = TensorCores::warp;
constexpr auto warpgroup = TensorCores::warpgroup;

// clang-format off
constexpr TensorShape tensor_shapes[] = {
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
};
// clang-format on

/// Where tensor cores are emulated, one small shape is there for the tests to run.
constexpr TensorShape emulated_shape = {warp, 32, 32, 64, 1, 2, 3};

// Figures of a recent NVIDIA GPU, for each multiprocessor and cycle.
constexpr double launch_cycles = 4000;
constexpr double latency_cycles = 1000;
constexpr double cache_bytes = 36;
constexpr double memory_bytes = 13;
constexpr double instructions = 128;

/// What one block of a tiled kernel costs.
struct BlockCost {
  int64_t resident;       ///< How many fit on a multiprocessor at once.
  double step_cycles;     ///< With the multiprocessor to itself, and nothing to wait for.
  double waiting_cycles;  ///< What a step takes at the least.
};

class Lister {
 public:
  Lister(const GpuTraits& traits, const Product& product)
      : traits_(traits),
        product_(product),
        results_(static_cast<double>(product.size(Role::batch) * product.size(Role::row) *
                                     product.size(Role::column))) {}

  std::vector<ProductMethod> list() {
    const double products = results_ * static_cast<double>(product_.size(Role::depth));
    methods_.push_back(
        {"direct-split",
         5 * products / (instructions * traits_.multiprocessors) + latency_cycles +
             results_ * size_of(product_.dtype) / (memory_bytes * traits_.multiprocessors),
         [](Assembly& assembly, const Product& product) {
           add_direct_product(assembly, product, true);
         }});
    if (products == 0) return methods_;
    for (const PlainShape& shape : plain_shapes) offer(shape);
    if (product_.dtype == DType::f64) return methods_;
    for (const TensorShape& shape : tensor_shapes) {
      const bool exists = shape.cores == warp
                              ? traits_.compute_capability >= 80
                              : traits_.compute_capability == 90 && size_of(product_.dtype) == 2;
      if (exists && shape.slots * shape.slot_bytes() <= traits_.shared_bytes) offer(shape);
    }
    if (traits_.is_really_cpu) {
      offer(emulated_shape);
      methods_.back().estimate = std::numeric_limits<double>::infinity();
    }
    return methods_;
  }

 private:
  /// The loads that a block makes for one step.
  int pieces(const Tile& tile, int most_lanes) const {
    return tile.rows * tile.depth / FactorOrder(product_, Role::row, most_lanes).lanes.width +
           tile.columns * tile.depth / FactorOrder(product_, Role::column, most_lanes).lanes.width;
  }

  void offer(const PlainShape& shape) {
    const Tile& tile = shape.tile;
    const int own = shape.thread_rows * shape.thread_columns;
    const double per_thread = (own + 2.0 * (shape.thread_rows + shape.thread_columns)) * tile.depth;
    const double step = (per_thread * shape.threads() + 12.0 * pieces(tile, 4)) / instructions;
    offer(fmt::format("plain-{}x{}x{}", tile.rows, tile.columns, tile.depth), tile,
          {65536 / (shape.threads() * (own + 64)), step,
           std::max(latency_cycles / 2, 1.5 * per_thread)},
          [shape](Assembly& assembly, const Product& product, int64_t splits) {
            add_plain_tiles(assembly, product, shape, splits);
          });
  }

  void offer(const TensorShape& shape) {
    const Tile tile = shape.tile(product_.dtype);
    const int loads = pieces(tile, 16 / size_of(product_.dtype));
    // A thread keeps the place of each of its loads in registers.
    const int registers =
        tile.rows * tile.columns / shape.threads() + 3 * loads / shape.threads() + 40;
    if (registers > 255) return;
    const double rate = shape.cores == warp ? 2400 : 3600;
    const double step = std::max({tile.rows * tile.columns * shape.depth_bytes / rate,
                                  shape.slot_bytes() / cache_bytes, 16.0 * loads / instructions});
    const int64_t slots = std::min<int64_t>(shape.slots, Tiling(product_, tile, 1).steps_per_split);
    const int64_t resident =
        std::min<int64_t>(traits_.shared_bytes / (slots * shape.slot_bytes() + 1024),
                          65536 / (shape.threads() * registers));
    const size_t first = methods_.size();
    offer(fmt::format("{}-{}x{}x{}", shape.cores == warp ? "mma" : "wgmma", tile.rows, tile.columns,
                      tile.depth),
          tile, {std::max<int64_t>(resident, 1), step, latency_cycles / (shape.slots - 1)},
          [shape](Assembly& assembly, const Product& product, int64_t splits) {
            add_tensor_tiles(assembly, product, shape, splits);
          });
    for (size_t i = first; i < methods_.size(); ++i)
      methods_[i].rounds_to_tf32 = product_.dtype == DType::f32;
  }

  /// Offers the tiling whole, and split so as to fill the GPU once or twice over.
  template <class Add>
  void offer(const std::string& name, const Tile& tile, const BlockCost& cost, const Add& add) {
    const bool is_versatile = traits_.is_really_cpu || (tile.rows == 64 && tile.columns == 64);
    const Tiling whole(product_, tile, 1);
    const int64_t places = traits_.multiprocessors * std::min<int64_t>(cost.resident, 8);
    std::set<int64_t> choices = {1};
    for (const int64_t blocks : {places / 2, places, 2 * places}) {
      const int64_t wanted = std::min(blocks / whole.blocks(), whole.steps_per_split / 4);
      if (wanted > 1 && !traits_.is_really_cpu)
        choices.insert(Tiling(product_, tile, wanted).splits);
    }
    if (traits_.is_really_cpu && whole.steps_per_split >= 8 && whole.blocks() < places)
      choices = {2};
    for (const int64_t splits : choices) {
      methods_.push_back({splits > 1 ? fmt::format("{}-split{}", name, splits) : name,
                          estimate(Tiling(product_, tile, splits), cost),
                          [add, splits](Assembly& assembly, const Product& product) {
                            add(assembly, product, splits);
                          },
                          false, is_versatile});
    }
  }

  double estimate(const Tiling& tiling, const BlockCost& cost) const {
    const int64_t blocks = ceil_div(tiling.blocks(), traits_.multiprocessors);
    const auto steps = static_cast<double>(tiling.steps_per_split);
    const int result_bytes = tiling.splits > 1 ? 4 : size_of(product_.dtype);
    const double writing = std::min<int64_t>(tiling.tile.rows, product_.size(Role::row)) *
                           std::min<int64_t>(tiling.tile.columns, product_.size(Role::column)) *
                           result_bytes / memory_bytes;
    const double busy = blocks * (steps * cost.step_cycles + writing);
    const double waiting =
        ceil_div(blocks, cost.resident) * (steps * cost.waiting_cycles + 2 * latency_cycles);
    const double summing =
        launch_cycles + results_ * tiling.splits * 4 / (cache_bytes * traits_.multiprocessors);
    return std::hypot(busy, waiting) + (tiling.splits > 1 ? summing : 0);
  }

  const GpuTraits& traits_;
  const Product& product_;
  double results_;
  std::vector<ProductMethod> methods_;
};

}  // namespace

std::vector<ProductMethod> product_methods(const GpuTraits& traits, const Product& product) {
  return Lister(traits, product).list();
}

double copy_estimate(const GpuTraits& traits, int64_t bytes) {
  return launch_cycles + 2.0 * bytes / (memory_bytes * traits.multiprocessors);
}

}  // namespace ferry::core::gpu
