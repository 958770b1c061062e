#pragma once

// A side reduction on a GPU. Each thread keeps to a few channels, and merges what it writes there.
// Its block then leaves one row of states, and a last small kernel merges the rows.

#include <map>

#include "backends/gpu/codegen/assembly.hpp"
#include "backends/gpu/reduce/accumulator.hpp"

namespace ferry::core::gpu {

class SideReducer {
 public:
  SideReducer(Assembly& assembly, const Problem& problem);
  /// For a reduction that is a problem of its own, whose epilogue's buffers begin there.
  SideReducer(Assembly& assembly, const Problem& reduction, int first_buffer);

  /// Only of the first kind.
  const SideReduction& reduction() const { return *side_; }
  /// Of one lane.
  Accumulator accumulator() const { return {parts_, 1, Type::i32}; }
  /// Makes room for a kernel's rows, and returns the number of the first.
  int64_t reserve(int64_t rows);
  /// Inside that kernel. Each of its rows needs a state for every channel, which counts through
  /// the results in row-major order.
  void put(Value row, Value channel, const Values& state, size_t first_value = 0) const;
  /// Call it after all the kernels that fill rows have been added.
  void add_last_kernel();

 private:
  Place place_of(Value row, Value channel, size_t value) const;

  Assembly& assembly_;
  const SideReduction* side_ = nullptr;
  Problem pass_;
  int first_buffer_;
  std::vector<Accumulator::Part> parts_;
  int64_t channels_, values_, rows_ = 0;
  Region states_;
};

/// What one thread has gathered for neighbouring columns, one in each lane.
///
/// For a variance it sums the distances from the first element that it met, and their squares. That
/// element is near enough to the mean for nothing to cancel, and no division is needed until the
/// end.
class Tally {
 public:
  static int registers(const SideReduction& side, int lanes);

  Tally(const SideReduction& side, int lanes);

  /// `may_be_first` can be false if an earlier call is sure to have had its guard hold.
  void add(const LaneValues& elements, Value guard, bool may_be_first) const;
  /// As the state of an accumulator of one lane.
  Values lane(int lane) const;

 private:
  /// Reducers of the same element share one.
  struct Sums {
    size_t part;
    Variables distances;
    std::optional<Variables> pivots = {}, squares = {};
  };

  const SideReduction& side_;
  Variable count_;
  std::map<int, Sums> by_element_;
};

/// A table of f32 states in shared memory, through which the threads that share a column merge
/// theirs.
struct ColumnMerge {
  static int64_t bytes(const Accumulator& accumulator, int sharers, int columns);

  void offer(Value sharer, Value column, const Values& state) const;
  /// After a barrier, for each of `threads` threads: hands `use` the states of its share of the
  /// columns.
  void collect(Value thread, int threads,
               const std::function<void(Value column, const Values& state)>& use) const;

  Accumulator accumulator;  ///< Of one lane.
  Region memory;
  int sharers, columns;
};

}  // namespace ferry::core::gpu
