#pragma once

// Tensor cores and asynchronous copies, which NVIDIA has from sm_80 on. Elsewhere they are
// emulated, slowly, so that the kernels which use them can be tested on any OpenCL device. All the
// threads of a block must reach each of these together.

#include "backends/gpu/language/kernel.hpp"
#include "ferry/dtype.hpp"

namespace ferry::core::gpu {

constexpr int warp_threads = 32;

/// Must all the block's warps take part in each of these, rather than one alone?
bool are_warps_emulated();

/// Orders the accesses of one warp's threads to shared memory.
void warp_barrier();

/// The value that the lane whose number differs by `bits` has.
Value exchanged(Value value, int bits);
Values exchanged(Values values, int bits);

/// Reduces a Value, or Values, over every `spacing`th lane of each group of `lanes`. Both are
/// powers of two, and each lane gets its result.
template <class State, class Merge>
State butterfly(State own, int spacing, int lanes, const Merge& merge) {
  for (int bits = spacing; bits < lanes; bits *= 2) own = merge(own, exchanged(own, bits));
  return own;
}

/// Starts to bring the 128 bytes around a place into L2, where there is a way to.
void prefetch(const Place& place, Value guard);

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

}  // namespace ferry::core::gpu
