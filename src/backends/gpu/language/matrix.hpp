#pragma once

// Cooperative matrices: tiles that a subgroup loads, multiplies and stores whole. Which thread has
// which element is the driver's secret, so they come from shared memory and go back there.

#include "backends/gpu/language/kernel.hpp"
#include "ferry/dtype.hpp"

namespace ferry::core::gpu {

/// False if the target has none for factors of that dtype.
MatrixShape matrices_of(const GpuTarget& target, DType dtype);

/// Halves in shared memory, in lines that run along K or else across it. Its start and pitch are in
/// bytes, and multiples of 16.
struct Factor {
  Region region;
  Value start;
  int pitch;
  bool is_k_major;
};

/// The f32 sums of a warp, in as many of the target's matrices as they take. If a warp is several
/// subgroups, they share the work. All its threads must make each call together.
class MatrixSums {
 public:
  /// They start at 0. Both sizes are multiples of 16.
  MatrixSums(int rows, int columns, DType dtype);

  int columns() const { return columns_; }

  /// `k` is a multiple of 16.
  void add_product(const Factor& left, const Factor& right, int k) const;
  /// Multiplies each of 16 rows, which must be all, by its own number. Shared memory has that
  /// number 16 times over in each of 16 lines, `pitch` bytes apart.
  void scale(const Place& factors, int pitch) const;
  /// Writes 16 rows from `top` on to shared memory, `pitch` bytes apart. The columns are all from
  /// `left` on, or a multiple of 32.
  void store(int top, int left, int columns, const Place& to, int pitch) const;

 private:
  Value load(const Factor& factor, bool is_left, int outer, int k) const;

  int rows_, columns_;
  Value dtype_;
  MatrixShape shape_;
  /// A subgroup has one matrix in every so many rows and columns.
  int row_step_, column_step_;
  Value first_row_, first_column_;
  Value is_needed_;  ///< With too few matrices to go round, some subgroups repeat others' work.
  Values sums_;      ///< In row-major order.
};

}  // namespace ferry::core::gpu
