#pragma once

#include <functional>

#include "compile/passes/simplifying.hpp"

namespace ferry::core {

/// The graph that a pass is making in place of a simplified one.
class Rewriting {
 public:
  /// The traced node that those added from now on stand for.
  void set_origin(int origin) { origin_ = origin; }
  const Operand& result(int node) const { return graph_.nodes()[node].result; }

  /// With the result that it has. Returns the node's number, as does `add`.
  int append(Node node);
  /// With the result that its primitive, if it has one, makes of its inputs here.
  int add(Node node);

  /// `place_of` gives the node here for one of `old`'s, and may add it.
  void replace(SimplifiedGraph& old, const std::function<int(int)>& place_of);

 private:
  Graph graph_;
  std::vector<int> origins_;
  int origin_ = -1;
};

}  // namespace ferry::core
