#pragma once

#include <span>
#include <vector>

#include "compile/plan_cache.hpp"

namespace ferry {

/// Takes down a graph, node by node. Given the graph that an earlier call made, it only compares
/// each node with the next of that, until one differs in more than its constants.
class Recorder {
 public:
  /// `expected` may be null, and must outlive it.
  Recorder(const core::Graph* expected, size_t likely_nodes) : expected_(expected) {
    if (expected == nullptr) own_.reserve(likely_nodes);
  }

  /// Has all so far been as expected?
  bool follows() const { return expected_ != nullptr; }
  int size() const { return size_; }
  /// A Map's constants may be another call's. It lasts until a node is added.
  const core::Node& node(int number) const {
    return (follows() ? *expected_ : own_).nodes()[number];
  }
  core::Primitive primitive(int number) const;
  /// Of a Map, with this call's constants.
  const std::shared_ptr<const core::Expr>& expr(int number) const;

  // These return the new node's number.

  int add_source(const core::Operand& operand, core::SourceKind kind);
  /// -1, and nothing is added, if the result would be empty.
  int add(const core::Primitive& primitive, std::span<const int> inputs);
  int add_alias(int node);

  /// Takes the expected nodes up to `end` as given, with those constants.
  void skip_to(int end, std::span<const core::Replacement> replacements);
  /// Where the constants have differed from the expected ones.
  const std::vector<core::Replacement>& replacements() const { return replacements_; }

  /// Stops following.
  void diverge();
  /// Nothing if it is the expected graph.
  std::optional<core::Graph> finish(const std::vector<core::GraphOutput>& outputs);
  /// All so far, as a graph without outputs.
  const core::Graph& graph();

 private:
  /// Null if there is none.
  const core::Node* next_expected() const;
  bool matches(const core::Node& expected, const core::Primitive& primitive,
               std::span<const int> inputs);
  int append(core::Node node);

  const core::Graph* expected_;
  core::Graph own_;
  int size_ = 0;
  std::vector<core::Replacement> replacements_;
  std::vector<core::Operand> operands_;  ///< Kept only for its capacity.
};

}  // namespace ferry
