#pragma once

// What only Hopper has: warpgroups of four warps that multiply straight from shared memory, and an
// engine that copies whole tiles into it. Both work asynchronously. Nothing here is emulated.

#include "backends/gpu/language/warp.hpp"

namespace ferry::core::gpu {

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
                           const SharedMatrix& right, DType dtype, bool adds = true);
/// The same with the left factor in four registers, as `multiply_in_warp` has it.
void multiply_in_warpgroup(const Values& sum_registers, const Values& left,
                           const SharedMatrix& right, DType dtype);
void commit_warpgroup_products();
void wait_for_warpgroup_products(int pending);

/// An i32 that is the same throughout the warp, in a form that the compiler knows to be.
Value uniform(Value x);
Value holds_in_any_lane(Value condition);
/// True for one thread of the warp.
Value is_elected();
/// Every warp of a warpgroup asks for the same number of registers for each thread.
void give_up_registers(int kept);
void take_registers(int wanted);
/// A barrier for some of the block's threads, whole warps of them.
void partial_barrier(int threads, Value number = 1);
void leave_kernel();

/// Makes blocks 2n and 2n + 1 a cluster, and is a barrier for all the threads of both.
void join_pair();

/// The kernel's own counter, which then goes up by one. It returns to 0 after `period` calls, so a
/// launch must make exactly as many. A kernel may have this in one place only.
Value take_ticket(Value period);

/// The reverse of `load_matrices`, with this lane's `row_start`.
void store_matrices(const Place& row_start, const Values& words);

/// Barriers in shared memory. Each ends a round when enough threads have arrived and the bytes that
/// they announced have been copied.
class Signals {
 public:
  /// For all the block's threads. A barrier must follow.
  Signals(int count, int arrivals);

  void arrive(Value which) const;
  /// At the signal of the block of that rank in the pair, which must not have ended.
  void arrive_in(Value rank, Value which) const;
  void announce_bytes(Value which, Value bytes) const;
  /// Until that round has ended, which must be the current one or the one before. Round -1 has.
  void wait(Value which, Value round) const;
  Place place_of(Value which) const { return {memory_, which, 8}; }

 private:
  Region memory_;
};

/// Starts to copy one box of a tensor map, and counts its bytes towards `signal`. For a map of
/// windows, `taps` moves the whole box along each spatial axis. It may go `to_both` blocks of a
/// pair, at the same places in each.
void copy_box(const Place& to, int map, const Values& corner, const Values& taps,
              const Place& signal, bool to_both = false);
/// The same for a run of bytes.
void copy_bytes(const Place& to, const Place& from, int bytes, const Place& signal);

/// Starts to bring a box into L2.
void prefetch_box(int map, const Values& corner);

/// Starts to write as much of a box as lies within its tensor.
void store_box(int map, const Values& corner, const Place& from);
/// Starts to add a run of f32 in shared memory to one in a buffer, atomically.
void add_bytes(const Place& to, const Place& from, int bytes);
/// Makes a group of those that were started since the last one.
void commit_stores();
/// Until all but `pending` of this thread's groups have read their shared memory.
void wait_for_stores(int pending);

}  // namespace ferry::core::gpu
