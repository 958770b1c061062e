#pragma once

// Finding trees of nodes in a graph.

#include <map>

#include "onnx/graph.hpp"

namespace ferry::onnx {

/// A tree of nodes. Each part may give a name to the value that it matches; parts of one name must
/// match one value.
struct Pattern {
  enum class Kind { any, fixed, number, node, either };
  Kind kind;
  std::string_view name = {};
  std::string_view type = {};
  std::vector<Pattern> parts = {};
  double number = 0;
};

inline Pattern any(std::string_view name) { return {Pattern::Kind::any, name}; }
inline Pattern fixed(std::string_view name) { return {Pattern::Kind::fixed, name}; }
inline Pattern number(double value) { return {.kind = Pattern::Kind::number, .number = value}; }
inline Pattern op(std::string_view type, std::vector<Pattern> inputs, std::string_view name = {}) {
  return {Pattern::Kind::node, name, type, std::move(inputs)};
}
/// The earlier ones are preferred.
inline Pattern either(std::vector<Pattern> options) {
  return {.kind = Pattern::Kind::either, .parts = std::move(options)};
}
inline Pattern times(const Pattern& a, const Pattern& b) { return op("Mul", {a, b}); }
inline Pattern plus(const Pattern& a, const Pattern& b) { return op("Add", {a, b}); }
inline Pattern times(const Pattern& a, const Pattern& b, const Pattern& c) {
  return either({times(times(a, b), c), times(times(a, c), b), times(times(b, c), a)});
}
/// Whether its axes are an attribute or an input.
inline Pattern reduced(std::string_view type, const Pattern& x, std::string_view name) {
  return either({op(type, {x}, name), op(type, {x, fixed({})}, name)});
}

using Match = std::map<std::string_view, int>;
using Matches = std::vector<Match>;

class Matcher {
 public:
  explicit Matcher(const Graph& graph);

  /// Every way of extending a match so that the pattern is this value.
  Matches matches(const Pattern& pattern, int value, Match match = {}) const;
  /// The value of a constant without axes.
  std::optional<double> scalar(int value) const;
  /// The axis of a reduction that keeps its one axis.
  std::optional<int64_t> reduced_axis(int value) const;
  int64_t attribute(int value, std::string_view name, int64_t otherwise) const;
  const Node& producer(int value) const { return graph_.nodes[producers_[value]]; }
  bool is_param(int value) const { return is_param_[value]; }
  bool is_used_once(int value) const { return users_[value] == 1; }

 private:
  /// As nearly as the file's type could hold it.
  bool is(int value, double wanted) const;
  Matches node_matches(const Pattern& pattern, int value, const Match& match) const;
  Matches input_matches(const Pattern& pattern, const std::vector<int>& inputs,
                        const Match& match) const;

  const Graph& graph_;
  std::vector<int> producers_, users_;
  std::vector<bool> is_param_;
};

}  // namespace ferry::onnx
