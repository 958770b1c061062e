// A pattern's last node is replaced by one that does the work of them all. The others stay, for
// whatever else may use them, and are pruned if nothing does.

#include <cmath>
#include <numbers>

#include "ferry/derivatives.hpp"
#include "ferry/normalisation.hpp"
#include "onnx/lowering.hpp"
#include "onnx/passes/matcher.hpp"
#include "tensor/attention/attention.hpp"

namespace ferry::onnx {
namespace {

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

/// The sigmoid underflows long before its logarithm does.
template <int sign>
Rewrite log_sigmoid_rewrite() {
  const Pattern sigmoid = op("Sigmoid", {any("x")});
  return {"LogSigmoid",
          op("Log", {sign > 0 ? sigmoid : op("Sub", {number(1), sigmoid})}),
          {"x"},
          [](const Matcher&, const Match&) -> Lowering {
            return [](const Call& call) { return log_sigmoid(sign * call[0]); };
          }};
}

/// The core of atan2, which has a slope where the quotient is infinite too.
Rewrite arctangent_rewrite() {
  return {"Atan2",
          op("Atan", {op("Div", {any("y"), any("x")})}, "angle"),
          {"y", "x"},
          [](const Matcher& matcher, const Match& match) -> Lowering {
            return [own = matcher.producer(match.at("angle")).lowering](const Call& call) {
              const Tensor ratio = call[0] / call[1];
              const Tensor y = broadcast_to(call[0], ratio.shape()),
                           x = broadcast_to(call[1], ratio.shape());
              const Tensor angle = own(Call({{ratio, false}}, 1, ratio.device())).tensors[0];
              return custom_gradient(angle, {y, x}, [=](const Tensor& g) {
                const Tensor length = x * x + y * y, share = g / where(length == 0, 1, length);
                return std::vector{share * x, -share * y};
              });
            };
          }};
}

/// The whole of atan2. As PyTorch spells it out, it is NaN at the origin and -pi to the left of it,
/// where atan2 is 0 and pi. An exact transform of a real signal has bins in both places.
Rewrite quadrants_rewrite() {
  using std::numbers::pi;
  const Pattern angle = op("Atan", {op("Div", {any("y"), any("x")})}, "angle");
  const Pattern turned = op("Where", {op("Greater", {any("y"), number(0)}), plus(angle, number(pi)),
                                      op("Sub", {angle, number(pi)})});
  return {"Where",
          op("Where", {op("Less", {any("x"), number(0)}), turned, angle}),
          {"y", "x", "angle"},
          [](const Matcher&, const Match&) -> Lowering {
            return [](const Call& call) {
              const Tensor y = call[0], x = call[1], angle = call[2];
              const Tensor is_above = (y > 0) | (1 / y > 0);  // The reciprocal has a zero's sign.
              return where(x < 0, where(is_above, angle + pi, angle - pi),
                           where((y == 0) & (x == 0), 0, angle));
            };
          }};
}

/// A dense layer adds its bias before it rounds.
Rewrite dense_rewrite() {
  return {"MatMul",
          plus(op("MatMul", {any("x"), any("weight")}, "product"), any("bias")),
          {"x", "weight", "bias"},
          [](const Matcher& matcher, const Match& match) -> Lowering {
            if (!matcher.is_param(match.at("bias")) || !matcher.is_used_once(match.at("product")) ||
                matcher.producer(match.at("product")).is_precise) {
              return {};
            }
            return [](const Call& call) {
              return product(call[0], call[1], {call[2], !call.is_rounded()});
            };
          }};
}

// tf2onnx spells a choice as x * mask + y * (1 - mask), and may fold either part into a constant.

Pattern cast_of_flags(std::string_view name) { return op("Cast", {any("flags")}, name); }

bool has_flags(const Call& call, size_t i) {
  return call.has(i) && call.dtype(i) == DType::boolean;
}

Rewrite masked_scores_rewrite() {
  return {"Add",
          plus(times(any("x"), either({cast_of_flags("mask"), fixed("mask")})), any("rest")),
          {"x", "mask", "rest", "flags"},
          [](const Matcher& matcher, const Match& match) -> Lowering {
            if (matcher.scalar(match.at("x")) || matcher.scalar(match.at("mask"))) return {};
            return [](const Call& call) {
              const auto is_binary = [](const Tensor& x) {
                return sum((x != 0) & (x != 1)).item<int64_t>() == 0;
              };
              const bool chooses =
                  has_flags(call, 3) || (call.is_fixed(1) && is_binary(call.on_host(1)));
              return (chooses ? where(call[1] != 0, call[0], 0) : call[0] * call[1]) + call[2];
            };
          }};
}

Rewrite masked_weights_rewrite() {
  const Pattern zeros = op("Mul", {number(0), cast_of_flags({})}, "rest");
  return {"Add",
          plus(times(op("Softmax", {any("scores")}, "weights"), any("mask")),
               either({zeros, fixed("rest")})),
          {"weights", "mask", "rest", "flags"},
          [](const Matcher& /*matcher*/, const Match& /*match*/) -> Lowering {
            return [](const Call& call) {
              const Tensor kept = call[0] * call[1];
              const bool adds_nothing =
                  core::broadcast_shapes(kept.shape(), call.shape(2)) == kept.shape() &&
                  (has_flags(call, 3) ||
                   (call.is_fixed(2) && sum(call.on_host(2) != 0).item<int64_t>() == 0));
              return adds_nothing ? kept : kept + call[2];
            };
          }};
}

/// As in ferry's own attention, a query whose keys are all masked gets weights of 0, and not NaN.
void guard_attention_weights(Graph& graph, const Matcher& matcher) {
  const Pattern products = op("MatMul", {any("q"), any("keys")});
  const Pattern scores =
      either({times(products, fixed("scale")), op("Div", {products, fixed("scale")}), products});
  const Pattern attention =
      op("MatMul", {op("Softmax", {plus(scores, any("bias"))}, "weights"), any("v")});
  const std::vector<int> producers = producers_of(graph);
  for (const Node& node : graph.nodes) {
    const auto matches = matcher.matches(attention, node.outputs[0]);
    if (matches.empty()) continue;
    const int weights = matches[0].at("weights");
    const int64_t axis = matcher.attribute(weights, "axis", graph.opset < 13 ? 1 : -1);
    Lowering& lowering = graph.nodes[producers[weights]].lowering;
    lowering = [axis, own = lowering](const Call& call) -> Results {
      if (axis != -1 && axis != call.shape(0).rank() - 1) return own(call);
      return masked_softmax(call[0]);
    };
  }
}

void try_rewrite(Node& node, const Rewrite& rewrite, const Matcher& matcher) {
  for (const Match& match : matcher.matches(rewrite.pattern, node.outputs[0])) {
    Lowering lowering = rewrite.prepare(matcher, match);
    if (!lowering) continue;
    node.type = rewrite.type;
    node.roles = "x*";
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
  // This goes first: it reads a Softmax's attributes, which a rewritten one does not have.
  guard_attention_weights(graph, matcher);
  const std::vector<int> producers = producers_of(graph);
  const Rewrite masked_scores = masked_scores_rewrite();
  for (const Node& node : graph.nodes) {
    if (node.type == "Softmax" && producers[node.inputs[0]] != absent)
      try_rewrite(graph.nodes[producers[node.inputs[0]]], masked_scores, matcher);
  }
  for (const Rewrite& rewrite :
       {softmax_rewrite(), log_softmax_rewrite(), layer_norm_rewrite(), exact_gelu_rewrite(),
        tanh_gelu_rewrite(), log_sigmoid_rewrite<1>(), log_sigmoid_rewrite<-1>(),
        quadrants_rewrite(), arctangent_rewrite(), masked_weights_rewrite(), dense_rewrite()}) {
    for (Node& node : graph.nodes) try_rewrite(node, rewrite, matcher);
  }
}

}  // namespace ferry::onnx
