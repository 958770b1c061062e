#pragma once

// How a Reduction is cut up. A tile of the prologue has a column for each result of one tile of
// the epilogue, and rows along the reduced axes: one row if there are many results, one column
// if the reduced axes are the contiguous ones.

#include "backends/cpu/program.hpp"

namespace ferry::core::cpu {

/// One running reduction. The load program's results 2i and 2i + 1 are the value and the detail
/// that an element gives accumulator i, and the store program's fusion roots are numbered likewise.
struct Accumulator {
  simd::MergeLoop merge, merge_later;  ///< The second is for elements that follow those it has.
  simd::CollapseLoop collapse;
  int value_size, detail_size;  ///< In bytes; the second is zero if there is no detail.
};

struct ReductionPlan {
  Program prologue, epilogue;
  std::vector<Accumulator> accumulators;
};

ReductionPlan plan_reduction(const Problem& problem);

}  // namespace ferry::core::cpu
