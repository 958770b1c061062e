#pragma once

// The one kernel for everything that gathers many values into each result without reusing them:
// reductions, pools, folds, and GEMMs too thin for tiles.

#include "backends/gpu/codegen/assembly.hpp"
#include "backends/gpu/reduce/accumulator.hpp"

namespace ferry::core::gpu {

struct ReducingJob {
  /// Gives each reducer's element in each lane, from an index for every loop.
  using Reader = std::function<LaneValues(const Values& indices, Value guard)>;

  const char* name;
  std::vector<int64_t> sizes;  ///< Of all the loops.
  /// The numbers of the loops of each kind, the slowest first. Neither is empty.
  std::vector<int> kept, reduced;
  /// Along the last kept loop or the last reduced one: whichever neighbouring threads should share.
  /// Or along another kept loop, whose results then share a thread's work on indices.
  Lanes lanes;
  /// Each result reads short runs, which lie between those of its neighbours, as the groups of a
  /// norm do when the channels are last. Neighbouring threads then take neighbouring results.
  bool results_interleave = false;
  std::vector<Accumulator::Part> parts;
  /// Called inside the kernel, with lanes that may be fewer than were asked for. `first` has the
  /// indices of the thread's result, if it `has_result`.
  std::function<Reader(Lanes, const Values& first, Value has_result)> make_reader;
  /// If set, it is given each thread's first items, before the kernel ahead of this one has ended.
  std::function<void(Lanes, const Values& indices, Value guard)> prefetch;
  const Mapping* epilogue;
  /// A long reduction with few results may be split over blocks, through the scratch buffer.
  bool may_split = true;
  /// If not zero, the reader gives one list, a state, and a result's states stand for so many
  /// elements.
  int64_t elements_in_states = 0;
  /// The number of items is an argument if it is large, so that one kernel finishes every tiling of
  /// a GEMM.
  bool serves_any_count = false;
  /// A kept loop that has size one here and two in the epilogue. The two parts are its two results,
  /// and each is written with the other for its partner.
  std::optional<int> partner_loop = {};
};

void add_reducing_kernels(Assembly& assembly, const ReducingJob& job);

}  // namespace ferry::core::gpu
