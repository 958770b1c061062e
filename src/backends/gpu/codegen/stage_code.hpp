#pragma once

#include "backends/gpu/codegen/loop_nest.hpp"
#include "backends/gpu/codegen/tolerance.hpp"
#include "backends/gpu/language/kernel.hpp"

namespace ferry::core::gpu {

/// Indexed by result, then by lane.
using LaneValues = std::vector<Values>;

/// The value of each of a mapping's forms. Those of separate loops add up, so a kernel can work
/// out the part that does not change ahead of its inner loop.
struct Position {
  Values forms;
};

Position operator+(const Position& a, const Position& b);

/// Prints a stage's loads, arithmetic and stores into the current kernel. This is all that fusion
/// asks of a kernel: it reads its arguments and writes its results through one of these.
class StageCode {
 public:
  StageCode(const Mapping& mapping, Lanes lanes);

  /// Where all the indices are zero.
  Position origin() const { return {starts_}; }
  /// How far the indices of some loops move it.
  Position travel(const std::vector<int>& loops, const Values& indices) const;
  const Mapping& mapping() const { return mapping_; }
  /// `indices` has one for each loop.
  Position at(const Values& indices) const;

  /// `guard`, and no coordinate has left its axis.
  Value is_inside(const Position& position, Value guard) const;
  /// Reads no memory unless `guard`, and its results then mean nothing.
  LaneValues evaluate(const Position& position, Value guard, const LaneValues& roots = {}) const;
  /// The first result, and zero where not `is_inside`.
  Values evaluate_or_zero(const Position& position, Value guard) const;
  /// For an epilogue: evaluates it and writes the outputs.
  void write(const Position& position, Value guard, const LaneValues& roots = {}) const;

  // The same in two halves, so that a kernel can have the loads of several in flight together.

  /// What has been read of each input, still packed. Those not read yet are empty.
  using Fetched = std::vector<Values>;
  Values fetch_one(size_t input, const Position& position, Value guard) const {
    return read(input, position.forms[input], guard);
  }
  /// Reads only the inputs that stay in place along all of `loops`, and that `known` lacks.
  Fetched fetch_still(const Position& position, Value guard, const std::vector<int>& loops,
                      Fetched known = {}) const;
  /// What would be read of the operand if these values, one for each lane, had been stored there.
  Values as_fetched(size_t operand, Values values) const;
  /// Reads those that `known` lacks.
  Fetched fetch(const Position& position, Value guard, Fetched known = {}) const;
  LaneValues evaluate_fetched(const Fetched& fetched, const LaneValues& roots = {}) const;
  /// Returns the side reduction's elements, if there is one.
  LaneValues write_fetched(const Position& position, Value guard, const Fetched& fetched,
                           const LaneValues& roots) const;
  void write_results(const Position& position, Value guard, const LaneValues& results) const;
  LaneValues side_elements(const Fetched& fetched, LaneValues results) const;

 private:
  Values read(size_t operand, Value address, Value guard) const;
  LaneValues inputs_of(const Fetched& fetched) const;
  LaneValues computed(const Expr& expr, const Values& constants, const LaneValues& inputs,
                      const LaneValues& roots, const std::vector<Tolerance>& tolerances) const;
  Region region(size_t operand) const {
    return {mapping_.first_buffer + static_cast<int>(operand)};
  }
  bool is_vector(size_t operand) const;
  Value lane_address(size_t operand, Value address, int lane) const;

  const Mapping& mapping_;
  Lanes lanes_;
  Values starts_;
  std::vector<Values> steps_;
  Values limits_;
  Values constants_, side_constants_;  ///< By instruction.
  std::vector<Tolerance> tolerances_;  ///< Likewise; none if the target could make no use of them.
};

}  // namespace ferry::core::gpu
