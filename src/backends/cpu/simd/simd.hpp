#pragma once

// The inner loops. They are compiled once for each instruction set, and each function here returns
// the one for this processor. A `type` is a compute type; a `dtype` is how memory holds it.

#include <cstdint>
#include <span>

#include "ferry/dtype.hpp"

namespace ferry::core {
enum class ScalarOp : uint8_t;
enum class Reducer : uint8_t;
}  // namespace ferry::core

namespace ferry::core::cpu::simd {

/// "AVX2"
const char* target_name();

/// Loops take this many elements at a time, and any that are left more slowly.
constexpr int64_t block = 32;

/// A tile's values. Element `i` is data[i & mask], so values that repeat are held once.
struct Lanes {
  const void* data = nullptr;
  int64_t mask = -1;  ///< One less than a power of two that is at least `block`, or all ones.
};

/// Computes `count` elements from the operation's arguments, one of which `to` may be.
using MapLoop = void (*)(void* to, const Lanes* arguments, int64_t count);

/// For any operation but a leaf or a cast. `type` is that of its last argument.
MapLoop operation_loop(ScalarOp op, DType type);
/// select(comparison(a, b), c, d), where all four have the width of `type`, which is a's and b's.
MapLoop compare_and_select_loop(ScalarOp comparison, DType type);
/// Between any two types, equal ones included.
MapLoop conversion_loop(DType from, DType to);
/// Rounds or wraps values to what a dtype of 8 or 16 bits holds.
MapLoop narrowing_loop(DType dtype);

/// Where a tile's elements lie: in runs of `length` that are `stride` apart, from each of `starts`.
struct Runs {
  const int64_t* starts;
  int64_t length, stride;
};

/// Moves the first `count` elements of a tile whose runs are counted from `position` of `buffer`.
using MoveLoop = void (*)(void* tile, void* buffer, int64_t position, const Runs& runs,
                          int64_t count);

MoveLoop load_loop(DType dtype);
MoveLoop store_loop(DType dtype);
/// Loads the positions themselves, as i32 or i64.
MoveLoop iota_loop(DType type);

/// Merges partial reductions of `added` elements each into those of `had` elements. A partial is a
/// value and, for some reducers, a detail: an extreme and its position, or a mean and the sum of
/// squares about it. `from` holds the two in that order.
using MergeLoop = void (*)(void* values, void* details, const Lanes* from, int64_t count,
                           int64_t had, int64_t added);

/// `is_ordered` promises that the added positions come after those had, which is cheaper.
MergeLoop merge_loop(Reducer reducer, DType type, DType position_type, bool is_ordered);

/// Merges `count` partials, of `weight` elements each, into the first.
using CollapseLoop = void (*)(void* values, void* details, int64_t count, int64_t weight);

/// Null for a reducer that gives a position.
CollapseLoop collapse_loop(Reducer reducer, DType type);

}  // namespace ferry::core::cpu::simd
