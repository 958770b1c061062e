#include "backends/gpu/recurrent/division.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

using Division = RecurrenceDivision;

/// Fewer do not repay loading the weights.
constexpr int64_t fewest_steps = 4;
/// For a thread, which also has the step's own work to hold.
constexpr int most_elements = 8, most_sums = 64, most_fragments = 48;
constexpr int64_t most_sum_bytes = 36 << 10;

// Figures of an H100, in a multiprocessor's cycles.
constexpr double barrier_cycles = 2500, element_cycles = 250, kernel_cycles = 4000;
constexpr double cache_bytes = 32, shared_bytes = 128;

double multiplications_per_cycle(const Division::Product& product) {
  return product.uses_tensor_cores ? 2000.0 / size_of(product.dtype) : 100;
}

/// As many warps as may take parts of K, since each of them then reads less of the left factor.
std::optional<Division::Product> divided(const Recurrence::Product& given, const Division& division,
                                         bool allows_tf32) {
  const DType dtype = given.factor.dtype();
  const int64_t k_bytes =
      std::ssize(given.factor.results) * division.unit_tiles * division.units * size_of(dtype);
  Division::Product product{.dtype = dtype,
                            .uses_tensor_cores = dtype != DType::f32 || allows_tf32,
                            .columns = given.gates * division.units,
                            .chunks = static_cast<int>(k_bytes / Division::fragment_bytes)};
  const int tiles = product.columns / Division::fragment_columns;
  std::optional<Division::Product> found;
  for (int across = 1; across <= Division::warps && tiles % across == 0; across *= 2) {
    product.warps_along_k = Division::warps / across;
    product.own_chunks = static_cast<int>(ceil_div(product.chunks, product.warps_along_k));
    product.own_tiles = tiles / across;
    const int sums = product.own_tiles * division.rows / Division::fragment_rows *
                     (product.uses_tensor_cores ? 4 : 16);
    if (sums > most_sums || product.own_chunks * product.own_tiles > most_fragments) continue;
    found = product;
    if (2 * sums <= most_sums && division.sum_bytes(product) <= most_sum_bytes &&
        product.chunks % product.warps_along_k == 0) {
      break;
    }
  }
  return found;
}

std::optional<Division> with_products(Division division, const Recurrence& recurrence,
                                      const GpuTarget& target, bool allows_tf32) {
  int64_t bytes = 0;
  int spare_fragments = division.elements_per_thread() > 2 ? 8 : 16;
  // Other GPUs may have far fewer registers.
  if (!target.has_mma) spare_fragments = 2;
  for (const Recurrence::Product& given : recurrence.products) {
    std::optional<Division::Product> product = divided(given, division, allows_tf32);
    if (!product) return {};
    if (!product->uses_tensor_cores) spare_fragments = std::min(spare_fragments, 12);
    product->held_fragments = std::min(spare_fragments, product->own_chunks * product->own_tiles);
    spare_fragments -= product->held_fragments;
    bytes += product->weight_bytes() + division.factor_bytes(*product) +
             round_up(division.sum_bytes(*product), 128);
    division.products.push_back(*product);
  }
  if (bytes > target.shared_bytes) return {};
  return division;
}

double step_cycles(const Division& division, const GpuTarget& target) {
  double cycles = element_cycles * division.elements_per_thread();
  for (const Division::Product& product : division.products) {
    const auto factor_bytes = static_cast<double>(division.factor_bytes(product));
    cycles += product.weight_bytes() / shared_bytes + factor_bytes / size_of(product.dtype) *
                                                          product.columns /
                                                          multiplications_per_cycle(product);
    if (division.unit_tiles > 1) cycles += barrier_cycles + factor_bytes / cache_bytes;
  }
  return cycles * ceil_div(division.row_tiles * division.unit_tiles, target.multiprocessors);
}

/// Of a GEMM and an elementwise kernel for each product.
double cycles_step_by_step(const Division& division, const GpuTarget& target) {
  double cycles = 0;
  for (const Division::Product& product : division.products) {
    cycles += 2 * kernel_cycles +
              static_cast<double>(division.factor_bytes(product)) / size_of(product.dtype) *
                  product.columns * division.row_tiles * division.unit_tiles /
                  (1.5 * multiplications_per_cycle(product) * target.multiprocessors);
  }
  return cycles;
}

}  // namespace

std::optional<Division> Division::of(const Recurrence& recurrence, const GpuTarget& target,
                                     bool allows_tf32) {
  const auto tiled = [&](int rows, int units) {
    return Division{rows, units, ceil_div(recurrence.batch, rows),
                    ceil_div(recurrence.units, units)};
  };
  if (recurrence.steps < fewest_steps || target.max_block_threads < threads) return {};
  if (recurrence.products.empty()) {
    const auto units =
        static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(recurrence.units, threads)));
    return tiled(threads / units, units);
  }
  const auto can_multiply = [&](const Recurrence::Product& product) {
    const DType dtype = product.factor.dtype();
    return dtype == DType::f32 || (is_half(dtype) && (target.has_mma || target.emulates_mma));
  };
  if (!std::ranges::all_of(recurrence.products, can_multiply)) return {};
  allows_tf32 = allows_tf32 && target.has_mma;
  std::optional<Division> best;
  for (int units = fragment_columns; units <= threads; units *= 2) {
    for (int rows = fragment_rows; rows * units <= most_elements * threads; rows += fragment_rows) {
      Division trial = tiled(rows, units);
      // Each gate is a whole number of fragments long.
      trial.unit_tiles = round_up(trial.unit_tiles * units, fragment_bytes / 2) / units;
      const bool can_meet = target.has_cooperative_launch &&
                            trial.row_tiles * trial.unit_tiles <= target.multiprocessors;
      if (trial.unit_tiles > 1 && !can_meet) continue;
      const std::optional<Division> whole = with_products(trial, recurrence, target, allows_tf32);
      if (whole && (!best || step_cycles(*whole, target) < step_cycles(*best, target)))
        best = whole;
    }
  }
  if (best && step_cycles(*best, target) > cycles_step_by_step(*best, target)) return {};
  return best;
}

}  // namespace ferry::core::gpu
