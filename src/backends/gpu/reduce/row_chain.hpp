#pragma once

// How a chain of problems over the same rows is shared out among a kernel's threads.

#include <set>

#include "backends/gpu/codegen/assembly.hpp"
#include "backends/gpu/codegen/loop_nest.hpp"

namespace ferry::core::gpu {

struct RowChain {
  RowChain(const Assembly& assembly, std::span<const Problem> problems);

  /// One problem, with its buffers numbered through the whole chain.
  struct Link {
    const Reduction* reduction;  ///< Null if it is elementwise.
    Mapping elements;            ///< What it works out for each element of a row.
    Mapping results;             ///< A reduction's epilogue.
  };

  /// The first buffer of the chain that has the same elements as this operand.
  int origin(const Mapping& mapping, size_t operand) const {
    return origins[mapping.first_buffer + operand];
  }
  int stride() const { return team * lanes.width; }
  int rows_in_block() const { return threads / team; }

  std::vector<Link> links;
  std::optional<Link> column_sums;
  std::vector<int> origins;
  std::set<int> written, repeated;  ///< Origins.

  Shape shape;
  int axis;
  int64_t length, rows;
  /// A piece of a row. With one width for all the links, a thread reads only what it wrote itself.
  Lanes lanes;
  int team, threads;
  /// How many pieces of the row each thread holds in registers; 0 if it streams through them.
  int held_pieces = 0;
  /// If it streams: the origin whose rows wait in shared memory between the links, if one does.
  std::optional<int> cached;
  int64_t blocks;
};

}  // namespace ferry::core::gpu
