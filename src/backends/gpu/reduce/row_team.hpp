#pragma once

#include "backends/gpu/reduce/accumulator.hpp"

namespace ferry::core::gpu {

/// The neighbouring threads of a block that share a row. Their number is a power of two.
class RowTeam {
 public:
  explicit RowTeam(int members) : members_(members) {}

  /// The members' states merged. Every thread of the block must call it, and each gets its team's.
  Values merged(const Accumulator& accumulator, Values state) const;
  /// Before the same calls are made again, for another row.
  void end_row() const;

 private:
  Value partners(Value value, int bits) const;

  int members_;
  int threads_ = Kernel::current().options().block_threads;
  mutable std::optional<Region> exchange_;
};

}  // namespace ferry::core::gpu
