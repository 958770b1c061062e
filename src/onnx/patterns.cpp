// A pattern's last node is replaced by one that does the work of them all. The others stay, for
// whatever else may use them, and are pruned if nothing does.

#include <cmath>
#include <map>
#include <numbers>

#include "base/lists.hpp"
#include "ferry/normalisation.hpp"
#include "onnx/graph.hpp"
#include "onnx/lowering.hpp"

namespace ferry::onnx {
namespace {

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

Pattern any(std::string_view name) { return {Pattern::Kind::any, name}; }
Pattern fixed(std::string_view name) { return {Pattern::Kind::fixed, name}; }
Pattern number(double value) { return {.kind = Pattern::Kind::number, .number = value}; }
Pattern op(std::string_view type, std::vector<Pattern> inputs, std::string_view name = {}) {
  return {Pattern::Kind::node, name, type, std::move(inputs)};
}
/// The earlier ones are preferred.
Pattern either(std::vector<Pattern> options) {
  return {.kind = Pattern::Kind::either, .parts = std::move(options)};
}
Pattern times(const Pattern& a, const Pattern& b) { return op("Mul", {a, b}); }
Pattern plus(const Pattern& a, const Pattern& b) { return op("Add", {a, b}); }
Pattern times(const Pattern& a, const Pattern& b, const Pattern& c) {
  return either({times(times(a, b), c), times(times(a, c), b), times(times(b, c), a)});
}
/// Whether its axes are an attribute or an input.
Pattern reduced(std::string_view type, const Pattern& x, std::string_view name) {
  return either({op(type, {x}, name), op(type, {x, fixed({})}, name)});
}

using Match = std::map<std::string_view, int>;
using Matches = std::vector<Match>;

class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph), producers_(producers_of(graph)) {}

  /// Every way of extending a match so that the pattern is this value.
  Matches matches(const Pattern& pattern, int value, Match match = {}) const {
    if (value == absent) return {};
    if (!pattern.name.empty() && match.emplace(pattern.name, value).first->second != value) {
      return {};
    }
    switch (pattern.kind) {
      case Pattern::Kind::any: return {match};
      case Pattern::Kind::fixed: return graph_.values[value].is_fixed ? Matches{match} : Matches{};
      case Pattern::Kind::number: return is(value, pattern.number) ? Matches{match} : Matches{};
      case Pattern::Kind::node: return node_matches(pattern, value, match);
      case Pattern::Kind::either: break;
    }
    Matches all;
    for (const Pattern& option : pattern.parts) core::extend(all, matches(option, value, match));
    return all;
  }

  /// The value of a constant without axes.
  std::optional<double> scalar(int value) const {
    const Tensor& tensor = graph_.values[value].tensor;
    if (!graph_.values[value].is_fixed || !tensor.has_value() || tensor.rank() > 0) return {};
    return tensor.item<double>();
  }

  /// The axis of a reduction that keeps its one axis.
  std::optional<int64_t> reduced_axis(int value) const {
    const Node& node = producer(value);
    if (attribute(value, "keepdims", 1) == 0) return {};
    if (node.inputs.size() == 1) {
      const AttributeProto* axes = node.proto->attribute("axes");
      return axes && axes->integers.size() == 1 ? std::optional(axes->integers[0]) : std::nullopt;
    }
    const Tensor& axes = graph_.values[node.inputs[1]].tensor;
    if (!axes.has_value() || axes.elements() != 1) return {};
    return axes.item<int64_t>();
  }

  int64_t attribute(int value, std::string_view name, int64_t otherwise) const {
    const AttributeProto* found = producer(value).proto->attribute(name);
    return found != nullptr ? found->integers[0] : otherwise;
  }

  const Node& producer(int value) const { return graph_.nodes[producers_[value]]; }
  int64_t opset() const { return graph_.opset; }

 private:
  /// As nearly as the file's type could hold it.
  bool is(int value, double wanted) const {
    const std::optional<double> found = scalar(value);
    if (!found || !is_floating(graph_.values[value].tensor.dtype())) return false;
    const double stored = full({}, wanted, graph_.values[value].tensor.dtype()).item<double>();
    return std::abs(*found - stored) <= 0x1p-23 * wanted;
  }

  Matches node_matches(const Pattern& pattern, int value, const Match& match) const {
    if (producers_[value] == absent) return {};
    const Node& node = producer(value);
    if (node.type != pattern.type || node.inputs.size() != pattern.parts.size()) return {};
    Matches all = input_matches(pattern, node.inputs, match);
    if (node.type == "Add" || node.type == "Mul") {
      core::extend(all, input_matches(pattern, {node.inputs[1], node.inputs[0]}, match));
    }
    return all;
  }

  Matches input_matches(const Pattern& pattern, const std::vector<int>& inputs,
                        const Match& match) const {
    Matches so_far = {match};
    for (size_t i = 0; i < inputs.size(); ++i) {
      Matches extended;
      for (const Match& each : so_far)
        core::extend(extended, matches(pattern.parts[i], inputs[i], each));
      so_far = std::move(extended);
    }
    return so_far;
  }

  const Graph& graph_;
  std::vector<int> producers_;
};

struct Rewrite {
  std::string_view type;
  Pattern pattern;
  /// The new node's inputs. One that a match does not name is left out.
  std::vector<std::string_view> inputs;
  /// Gives nothing if the match fails a closer look.
  Lowering (*prepare)(const Matcher&, const Match&);
};

template <Tensor (*f)(const Tensor&, int)>
Lowering along_reduced_axis(const Matcher& matcher, const Match& match) {
  const std::optional<int64_t> axis = matcher.reduced_axis(match.at("top"));
  if (!axis || axis != matcher.reduced_axis(match.at("total"))) return {};
  return [=](const Call& call) { return f(call[0], axis_of(call[0], *axis)); };
}

Pattern below_maximum() { return op("Sub", {any("x"), reduced("ReduceMax", any("x"), "top")}); }
Pattern total_weight() { return reduced("ReduceSum", op("Exp", {below_maximum()}), "total"); }

Rewrite softmax_rewrite() {
  return {"Softmax",
          op("Div", {op("Exp", {below_maximum()}), total_weight()}),
          {"x"},
          along_reduced_axis<softmax>};
}

Rewrite log_softmax_rewrite() {
  return {"LogSoftmax",
          op("Sub", {below_maximum(), op("Log", {total_weight()})}),
          {"x"},
          along_reduced_axis<log_softmax>};
}

Rewrite layer_norm_rewrite() {
  const Pattern x = any("x"), centred = op("Sub", {x, reduced("ReduceMean", x, "mean")});
  const Pattern squares = either({op("Pow", {centred, number(2)}), times(centred, centred)});
  const Pattern variance = reduced("ReduceMean", squares, "variance");
  return {"LayerNormalization",
          op("Div", {centred, op("Sqrt", {plus(variance, fixed("eps"))})}),
          {"x"},
          [](const Matcher& matcher, const Match& match) -> Lowering {
            const double eps = matcher.scalar(match.at("eps")).value_or(-1);
            if (!(eps >= 0) || matcher.reduced_axis(match.at("mean")) != -1 ||
                matcher.reduced_axis(match.at("variance")) != -1) {
              return {};
            }
            return [=](const Call& call) {
              return LayerNorm(call[0].size(-1), {.affine = false, .eps = eps})(call[0]);
            };
          }};
}

/// x * (1 + curve) / 2
template <Tensor (*f)(const Tensor&)>
Rewrite gelu_rewrite(const Pattern& curve) {
  return {"Gelu",
          times(any("x"), plus(curve, number(1)), number(0.5)),
          {"x"},
          [](const Matcher&, const Match&) -> Lowering {
            return [](const Call& call) { return f(call[0]); };
          }};
}

Rewrite exact_gelu_rewrite() {
  using std::numbers::sqrt2;
  const Pattern x = any("x");
  return gelu_rewrite<gelu_erf>(
      op("Erf", {either({op("Div", {x, number(sqrt2)}), times(x, number(1 / sqrt2))})}));
}

Rewrite tanh_gelu_rewrite() {
  const Pattern x = any("x"), cube = either({op("Pow", {x, number(3)}), times(times(x, x), x)});
  const Pattern scale = number(std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return gelu_rewrite<gelu_tanh>(
      op("Tanh", {times(scale, plus(x, times(cube, number(0.044715))))}));
}

/// Shapes are known only now. Those that are not attention's get the nodes' own arithmetic.
Results lower_attention(const Call& call, const Lowering& own_softmax) {
  enum { q, keys, v, bias, q_scale, k_scale, factor, divisor };
  const Shape &queries = call.shape(q), &values = call.shape(v);
  bool fits = queries.rank() == 4 && values.rank() == 4 && queries.elements() > 0 &&
              call.shape(keys) == Shape{queries[0], queries[1], queries[3], values[2]} &&
              subshape(values, 0, 2) == subshape(queries, 0, 2);
  if (fits && call.has(bias)) {
    const Shape scores = {queries[0], queries[1], queries[2], values[2]};
    fits = core::broadcast_shapes(call.shape(bias), scores) == scores;
  }
  double scale = 1;
  for (const int i : {q_scale, k_scale, factor, divisor}) {
    fits = fits && (!call.has(i) || (call.number(i) && call.shape(i).rank() <= 4));
    scale *= i == divisor ? 1 / call.number(i).value_or(1) : call.number(i).value_or(1);
  }
  if (fits) return attention(call[q], swap_axes(call[keys], 2, 3), call[v], scale, call[bias]);

  const auto scaled = [&](const Tensor& x, int by) { return call.has(by) ? x * call[by] : x; };
  Tensor scores = scaled(product(scaled(call[q], q_scale), scaled(call[keys], k_scale)), factor);
  if (call.has(divisor)) scores /= call[divisor];
  if (call.has(bias)) scores += call[bias];
  return product(own_softmax(Call({{scores, false}}, 1, scores.device())).tensors[0], call[v]);
}

Rewrite attention_rewrite() {
  const auto scaled = [](std::string_view x, std::string_view by) {
    return either({times(any(x), fixed(by)), any(x)});
  };
  const Pattern products = op("MatMul", {scaled("q", "q scale"), scaled("keys", "k scale")});
  const Pattern scores =
      either({times(products, fixed("factor")), op("Div", {products, fixed("divisor")}), products});
  const Pattern weights = op("Softmax", {either({plus(scores, any("bias")), scores})}, "weights");
  return {"Attention",
          op("MatMul", {weights, any("v")}),
          {"q", "keys", "v", "bias", "q scale", "k scale", "factor", "divisor"},
          [](const Matcher& matcher, const Match& match) -> Lowering {
            const int64_t axis =
                matcher.attribute(match.at("weights"), "axis", matcher.opset() < 13 ? 1 : -1);
            if (axis != -1 && axis != 3) return {};
            return [own = matcher.producer(match.at("weights")).lowering](const Call& call) {
              return lower_attention(call, own);
            };
          }};
}

void try_rewrite(Node& node, const Rewrite& rewrite, const Matcher& matcher) {
  for (const Match& match : matcher.matches(rewrite.pattern, node.outputs[0])) {
    Lowering lowering = rewrite.prepare(matcher, match);
    if (!lowering) continue;
    node.type = rewrite.type;
    node.lowering = std::move(lowering);
    node.inputs.clear();
    for (const std::string_view name : rewrite.inputs) {
      node.inputs.push_back(match.contains(name) ? match.at(name) : absent);
    }
    return;
  }
}

}  // namespace

void recognise_patterns(Graph& graph) {
  // In opset 6, Add and Mul broadcast by other rules.
  if (graph.opset < 7) return;
  const Matcher matcher(graph);
  // Attention goes first: it reads a Softmax's attributes, which a rewritten one does not have.
  for (const Rewrite& rewrite : {attention_rewrite(), softmax_rewrite(), log_softmax_rewrite(),
                                 layer_norm_rewrite(), exact_gelu_rewrite(), tanh_gelu_rewrite()}) {
    for (Node& node : graph.nodes) try_rewrite(node, rewrite, matcher);
  }
}

}  // namespace ferry::onnx
