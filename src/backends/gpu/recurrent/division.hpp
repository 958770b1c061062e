#pragma once

// How a recurrence is shared out. A block keeps to some units of some samples for all steps, and
// holds the columns of the weights that lead to those units.

#include "device/target.hpp"
#include "ir/recurrence.hpp"

namespace ferry::core::gpu {

struct RecurrenceDivision {
  static constexpr int threads = 256, warps = 8;
  /// A product is made in fragments of the weights: 16 columns, and 64 bytes of K. Each meets 8
  /// samples at a time, and a lane has 8 words of it.
  static constexpr int fragment_columns = 16, fragment_bytes = 64, fragment_rows = 8,
                       fragment_words = 8;

  /// Nothing unless the weights fit on the chip, and that promises to beat a GEMM for each step.
  static std::optional<RecurrenceDivision> of(const Recurrence& recurrence, const GpuTarget& target,
                                              bool allows_tf32);

  struct Product {
    DType dtype;
    bool uses_tensor_cores;
    int columns, chunks;  ///< The block's, and the fragments along K.
    int warps_along_k;
    int own_chunks, own_tiles;  ///< A warp's fragments, along K and along the columns.
    int held_fragments;         ///< So many of those are in registers, and the rest shared memory.

    /// The partial sums of each result.
    int splits() const { return warps_along_k * (uses_tensor_cores ? 1 : 4); }
    /// A row of them, padded so that a warp's stores miss each other's banks.
    int pitch() const { return columns + 4; }
    int64_t weight_bytes() const {
      return int64_t{own_chunks * own_tiles - held_fragments} * threads * fragment_words * 4;
    }
  };

  int elements_per_thread() const { return (rows * units + threads - 1) / threads; }
  int64_t factor_bytes(const Product& product) const {
    return int64_t{product.chunks} * rows * fragment_bytes;
  }
  int64_t sum_bytes(const Product& product) const {
    return int64_t{product.splits()} * rows * product.pitch() * 4;
  }

  int rows, units;  ///< A block's.
  int64_t row_tiles, unit_tiles;
  std::vector<Product> products;
};

}  // namespace ferry::core::gpu
