#pragma once

#include <set>
#include <utility>

#include "ir/graph.hpp"

namespace ferry::core {

/// One constant of a Map.
struct Constant {
  int node, instruction;
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the implied 0 for a pointer.
  auto operator<=>(const Constant&) const = default;
};

/// What has been seen to change from call to call, and so is given to a plan, not built into it.
struct Lifted {
  std::set<Constant> numbers;
  std::set<int> tensors;  ///< Captured ones, by their places among the sources.

  /// Adds the constants in which two alike expressions of a node differ.
  void add_differences(int node, const Expr& a, const Expr& b);
  /// Returns whether any was new.
  bool add(const Lifted& more);
  bool includes(const Lifted& other) const;
};

/// A traced graph as the passes see it: equal operations on equal inputs are one node, and what is
/// lifted is an argument. Its sources are the traced ones, and then the lifted numbers.
struct SimplifiedGraph {
  SimplifiedGraph(const Graph& traced, const Lifted& lifted);

  Graph graph;
  std::vector<int> sources;  ///< The nodes, in that order.
  std::vector<int> origins;  ///< For each node, the traced one; -1 for a lifted number.
  /// Traced nodes that were taken for one, and so must be equal at other sizes too.
  std::vector<std::pair<int, int>> twins;
};

}  // namespace ferry::core
