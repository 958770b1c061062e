#pragma once

#include <optional>
#include <vector>

#include "ir/shared_primitive.hpp"

namespace ferry::core {

/// What a node without a primitive stands for.
enum class SourceKind : uint8_t {
  cell,      ///< A weight, whose value seldom changes unless the graph overwrites it.
  captured,  ///< A tensor that is taken to be the same in each call.
  argument,  ///< A tensor that is new in each call.
  number,    ///< One element that is new in each call, and that the host has.
};

struct Node {
  SharedPrimitive primitive;  ///< None for a source, whose buffer the caller supplies.
  std::vector<int> inputs;    ///< Earlier nodes.
  Operand result;             ///< As it would be if every node were run on its own.
  SourceKind kind = SourceKind::cell;
  /// It is its input under another name, so that what is done with the two is not shared.
  bool is_alias = false;

  /// Null if it is anything else.
  template <class P>
  const P* as() const {
    return primitive ? std::get_if<P>(&*primitive) : nullptr;
  }
  bool operator==(const Node&) const = default;
};

struct GraphOutput {
  int node;
  Layout layout;  ///< Dense, and from the start of its buffer.
  /// The source whose buffer it replaces, once all that read the old value have run.
  std::optional<int> overwrites = {};
  bool operator==(const GraphOutput&) const = default;
};

/// A traced computation. None of its tensors is empty.
class Graph {
 public:
  /// Returns the node's number, as does `add`.
  int add_source(const Operand& operand, SourceKind kind) {
    return add({.result = operand, .kind = kind});
  }
  int add(Node node);
  void add_output(const GraphOutput& output) { outputs_.push_back(output); }
  void reserve(size_t nodes) { nodes_.reserve(nodes); }

  const std::vector<Node>& nodes() const { return nodes_; }
  Node& node(int number) { return nodes_[number]; }
  const std::vector<int>& sources() const { return sources_; }
  const std::vector<GraphOutput>& outputs() const { return outputs_; }
  bool operator==(const Graph&) const = default;

 private:
  std::vector<Node> nodes_;
  std::vector<int> sources_;
  std::vector<GraphOutput> outputs_;
};

/// Do the two differ at most in their sizes, strides and offsets, and in the constants of their
/// Maps? An axis of size one counts as structure, since it decides what is broadcast.
bool have_one_structure(const Graph& a, const Graph& b);
/// Do they differ at most in the constants of their Maps?
bool are_alike(const Graph& a, const Graph& b);

/// Which nodes the wanted ones depend on, themselves included, going no further back than `given`.
std::vector<bool> needed_nodes(const Graph& graph, std::span<const int> wanted,
                               std::span<const int> given = {});

/// The part of a graph that makes the outputs from the given nodes, which become its sources. The
/// first `arguments` of those are arguments, and the rest captured.
Graph subgraph(const Graph& graph, std::span<const int> given, size_t arguments,
               std::span<const GraphOutput> outputs);

void append(Key& key, const Graph& graph);

}  // namespace ferry::core
