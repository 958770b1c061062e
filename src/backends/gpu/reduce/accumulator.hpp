#pragma once

#include "backends/gpu/codegen/stage_code.hpp"

namespace ferry::core::gpu {

/// The arithmetic of several reducers over several lanes. A partial result, its "state", is a flat
/// list of values, so that it can pass through variables and memory. Merging is commutative.
class Accumulator {
 public:
  struct Part {
    Reducer reducer;
    Type type;
  };

  Accumulator(std::vector<Part> parts, int lanes, Type position_type);

  /// The state of no elements. Its values are constants, and give the types of every state.
  Values empty() const;
  /// The state of one element in each lane, with its position if a reducer asks for that.
  Values single(const LaneValues& elements, const Values& positions) const;
  Values merged(const Values& a, const Values& b) const { return merged(a, b, false); }
  /// Fewer instructions do where `a` is not empty and all its positions come before those of `b`.
  Values merged(const Values& a, const Values& b, bool are_in_order) const;
  /// Merges the states of every `spacing`th thread in each group of `threads` of a warp.
  Values across_warp(const Values& state, int spacing, int threads) const;
  /// One lane, as the state of an accumulator with one lane.
  Values lane_of(const Values& state, int lane) const;
  /// `count` is the number of elements that were merged, as an index.
  LaneValues results(const Values& state, Value count) const;

  Accumulator with_lanes(int lanes) const { return {parts_, lanes, position_type_}; }

 private:
  /// Calls `visit` with each part, lane, and the place of their first value in a state.
  template <class Visit>
  void for_each_slot(const Visit& visit) const;

  std::vector<Part> parts_;
  int lanes_;
  Type position_type_;
  /// A variance needs the count so far. All lanes share it, as the state's first value.
  bool counts_ = false;
  Type count_type_ = Type::f32;
};

}  // namespace ferry::core::gpu
