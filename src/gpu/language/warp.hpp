#pragma once

// Tensor cores and asynchronous copies, which NVIDIA has from sm_80 on. Elsewhere they are
// emulated, slowly, so that the kernels which use them can be tested on any OpenCL device. All the
// threads of a block must reach each of these together.

#include "ferry/dtype.hpp"
#include "gpu/language/kernel.hpp"

namespace ferry::core::gpu {

constexpr int warp_threads = 32;

/// Orders the accesses of one warp's threads to shared memory.
void warp_barrier();

/// Starts to copy 4, 8 or 16 bytes into shared memory, or zeros if not `guard`.
void copy_async(const Place& to, const Place& from, int bytes, Value guard);
/// Makes a group of the copies started since the last one.
void commit_copies();
/// Waits until at most `pending` of this thread's groups are unfinished.
void wait_for_copies(int pending);

/// Reads four 8 by 8 matrices of 16-bit elements from shared memory. Lane `l` names, in bytes,
/// where row l % 8 of matrix l / 8 starts, and gets from each matrix the word l % 4 of row l / 4,
/// or of that column if `transposed`.
Values load_matrices(const Region& region, const std::function<Value(Value lane)>& row_start,
                     bool transposed);

/// Adds a product of f16, bf16 or (for f32) TF32 to a warp's sums. The depth is 32 bytes.
///
/// With g = lane / 4 and t = lane % 4, a lane has of each 16 rows of `left` the four words
/// (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4); of each 8 columns of `right` the words (g, t),
/// (g, t + 4); and of each 16 by 8 sums, in row-major order, (g, 2t), (g, 2t + 1), (g + 8, 2t),
/// (g + 8, 2t + 1).
void multiply_in_warp(const Variables& sums, Values left, Values right, DType dtype);

// Hopper's warpgroups of four warps multiply straight from shared memory, asynchronously. These
// are not emulated.

constexpr int warpgroup_threads = 4 * warp_threads;
constexpr int warpgroup_rows = 64;

/// A matrix in shared memory, in panels whose lines are 32, 64 or 128 bytes long and swizzled.
struct SharedMatrix {
  Place start;
  int line_bytes;
  int panel_bytes;
  bool lines_run_along_depth;
};

/// Lets warpgroups see what this thread wrote to shared memory. A barrier must follow.
void publish_to_warpgroups();
void begin_warpgroup_products();
/// Adds 64 rows times 16 deep times as many columns as `sums` has. Each warp holds 16 of the rows,
/// as in `multiply_in_warp`.
void multiply_in_warpgroup(const Values& sum_registers, const SharedMatrix& left,
                           const SharedMatrix& right, DType dtype);
void commit_warpgroup_products();
void wait_for_warpgroup_products(int pending);

}  // namespace ferry::core::gpu
