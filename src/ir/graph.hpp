#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/primitive.hpp"

namespace ferry::core {

struct Node {
  std::optional<Primitive> primitive;  ///< None for a source, whose buffer the caller supplies.
  std::vector<int> inputs;             ///< Earlier nodes.
  Operand result;                      ///< As it would be if every node were run on its own.
  bool is_argument = false;            ///< A source that is new in each call, unlike a weight.
};

struct GraphOutput {
  int node;
  Layout layout;  ///< Dense, and from the start of its buffer.
  /// The source whose buffer it replaces, once all that read the old value have run.
  std::optional<int> overwrites = {};
};

/// A traced computation. None of its tensors is empty.
class Graph {
 public:
  /// Returns the node's number, as does `add`.
  int add_source(const Operand& operand, bool is_argument);
  /// A primitive that was already applied to the same inputs gives the same node again.
  int add(const Primitive& primitive, std::vector<int> inputs, const Operand& result);
  /// The same value as a new node, so that what is done with it is not shared with the old one.
  int add_alias(int node);
  void add_output(const GraphOutput& output) { outputs_.push_back(output); }

  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<int>& sources() const { return sources_; }
  const std::vector<GraphOutput>& outputs() const { return outputs_; }

 private:
  std::vector<Node> nodes_;
  std::vector<int> sources_;
  std::vector<GraphOutput> outputs_;
  std::unordered_map<std::string, int> known_;
};

}  // namespace ferry::core
