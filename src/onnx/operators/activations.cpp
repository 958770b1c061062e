#include <algorithm>
#include <cctype>

#include "ferry/dropout.hpp"
#include "onnx/lowering.hpp"

namespace ferry::onnx {
namespace {

template <Tensor (*f)(const Tensor&, double), int default_hundredths>
Lowering with_alpha(Attributes& attributes) {
  const double alpha = attributes.real("alpha", default_hundredths / 100.0F);
  return [=](const Call& call) { return f(call[0], alpha); };
}

Tensor swish_with(const Tensor& x, double alpha) {
  return alpha == 1 ? swish(x) : x * sigmoid(alpha * x);
}

/// ONNX's alpha may be negative, which `celu` refuses.
Tensor any_celu(const Tensor& x, double alpha) {
  return alpha > 0 ? celu(x, alpha) : where(x >= 0, x, alpha * expm1(x / alpha));
}

/// With PyTorch's slope at 0, which is alpha. ferry's `elu` has Flux's.
Tensor torch_elu(const Tensor& input, double alpha) {
  static const Pointwise f(
      [](const Tensor& x, const Tensor& depth) { return where(x > 0, x, depth * expm1(x)); });
  return f(input, alpha);
}

Lowering prepare_selu(Attributes& attributes) {
  const double alpha = attributes.real("alpha", 1.6732632423543772);
  const double gamma = attributes.real("gamma", 1.0507009873554805);
  return [=](const Call& call) { return gamma * torch_elu(call[0], alpha); };
}

Lowering prepare_hard_sigmoid(Attributes& attributes) {
  const double alpha = attributes.real("alpha", 0.2F), beta = attributes.real("beta", 0.5);
  return [=](const Call& call) { return clip(alpha * call[0] + beta, 0, 1); };
}

Activation gelu_of(Attributes& attributes) {
  return attributes.choice("approximate", {"none", "tanh"}) == "tanh" ? gelu_tanh : gelu_erf;
}

Lowering prepare_gelu(Attributes& attributes) {
  return [f = gelu_of(attributes)](const Call& call) { return f(call[0]); };
}

Lowering prepare_geglu(Attributes& attributes) {
  return [f = gelu_of(attributes)](const Call& call) { return f(call[0]) * call[1]; };
}

Lowering prepare_swiglu(Attributes& attributes) {
  const double alpha = attributes.real("alpha", 1);
  return [=](const Call& call) { return swish_with(call[0], alpha) * call[1]; };
}

Lowering prepare_shrink(Attributes& attributes) {
  const double bias = attributes.real("bias", 0), limit = attributes.real("lambd", 0.5);
  return [=](const Call& call) {
    const Tensor x = call[0];
    return where(x < -limit, x + bias, where(x > limit, x - bias, 0)).to(x.dtype());
  };
}

Lowering prepare_prelu(Attributes& attributes) {
  return [is_per_channel = attributes.opset() < 7](const Call& call) {
    const Tensor x = call[0];
    Tensor slope = call[1].to(x.dtype());
    if (is_per_channel && slope.rank() == 1 && x.rank() > 1) slope = along_axis(slope, x, 1);
    return where(x > 0, x, slope * x);
  };
}

/// As PyTorch's `clamp`, it has the slope 1 at a bound, where its `relu6` has 0.
/// A bound may hold nothing, and bounds that cross give the upper one.
Tensor clamped(Tensor x, const Tensor& low, const Tensor& high) {
  if (low.has_value()) x = where(x < low, low, x);
  return high.has_value() ? where(x > high, high, x) : x;
}

Lowering prepare_clip(Attributes& attributes) {
  const bool has_attributes = attributes.opset() < 11;
  constexpr double most = std::numeric_limits<float>::max();
  const double old_low = has_attributes ? attributes.real("min", -most) : NAN;
  const double old_high = has_attributes ? attributes.real("max", most) : NAN;
  return [=](const Call& call) {
    const Tensor x = call[0];
    if (call.number(1).value_or(old_low) == 0 && call.number(2).value_or(old_high) == 6)
      return relu6(x);
    if (!has_attributes) return clamped(x, call[1], call[2]);
    const Tensor like = is_floating(x.dtype()) ? x : widened(x);
    return clamped(x, filled(like, {}, old_low), filled(like, {}, old_high));
  };
}

Tensor hardmax(const Tensor& x, int axis) {
  if (x.size(axis) == 0) return x;
  const Tensor places = along_axis(positions(x, x.size(axis)), x, axis);
  return (places == argmax(x, {.axis = axis, .keep_axes = true})).to(x.dtype());
}

/// Until opset 13 these worked on all the axes from `axis` on, taken together.
template <Tensor (*f)(const Tensor&, int)>
Lowering along_an_axis(Attributes& attributes) {
  const bool joins_axes = attributes.opset() < 13;
  return [=, given = attributes.integer("axis", joins_axes ? 1 : -1)](const Call& call) {
    const Tensor x = call[0];
    const int axis = axis_of(x, given);
    if (!joins_axes) return f(x, axis);
    const int64_t rest = subshape(x.shape(), axis, x.rank()).elements();
    return reshape(f(reshape(x, joined(subshape(x.shape(), 0, axis), {rest})), axis), x.shape());
  };
}

Lowering prepare_dropout(Attributes& attributes) {
  if (attributes.opset() < 7 && !attributes.flag("is_test")) attributes.refuse("with is_test = 0");
  if (attributes.opset() < 12) attributes.ignore("ratio");
  attributes.ignore("seed");
  return [has_boolean_mask = attributes.opset() >= 10](const Call& call) -> Results {
    const Tensor x = call[0];
    Tensor y = x, kept = filled(x, x.shape(), 1);
    if (call.has(2) && call.integer(2) != 0) {
      kept = dropout(kept, call.has(1) ? call.real(1) : 0.5);
      y = x * kept;
    }
    if (call.outputs() == 1) return y;
    return {y, (kept != 0).to(has_boolean_mask ? DType::boolean : x.dtype())};
  };
}

}  // namespace

Activation named_activation(Attributes& attributes, std::string_view name,
                            std::deque<double>& alphas, std::deque<double>& betas) {
  const auto is = [&](std::string_view known) {
    return std::ranges::equal(name, known, [](unsigned char a, unsigned char b) {
      return std::tolower(a) == std::tolower(b);
    });
  };
  const auto next = [](std::deque<double>& list, double otherwise) {
    const double value = list.empty() ? otherwise : list.front();
    if (!list.empty()) list.pop_front();
    return value;
  };
  using In = const Tensor&;
  if (is("Relu")) return Activation(relu);
  if (is("Tanh")) return Activation(tanh);
  if (is("Sigmoid")) return Activation(sigmoid);
  if (is("Softsign")) return Activation(softsign);
  if (is("Softplus")) return Activation(softplus);
  if (is("LeakyRelu")) return [a = next(alphas, 0.01F)](In x) { return leaky_relu(x, a); };
  if (is("Elu")) return [a = next(alphas, 1)](In x) { return elu(x, a); };
  if (is("ThresholdedRelu")) return [a = next(alphas, 1)](In x) { return trelu(x, a); };
  if (is("HardSigmoid"))
    return [a = next(alphas, 0.2F), b = next(betas, 0.5)](In x) { return clip(a * x + b, 0, 1); };
  if (is("Affine")) return [a = next(alphas, 1), b = next(betas, 0)](In x) { return a * x + b; };
  if (is("ScaledTanh"))
    return [a = next(alphas, 1), b = next(betas, 1)](In x) { return a * tanh(b * x); };
  if (is("Clip")) {
    return [a = next(alphas, -infinity), b = next(betas, infinity)](In x) { return clip(x, a, b); };
  }
  attributes.refuse(fmt::format("with the activation {}", name));
  return Activation(identity);
}

Operators activation_operators() {
  return {
      {"Celu", 12, "x", with_alpha<any_celu, 100>},
      {"Clip", 6, "xXX", prepare_clip},
      {"Dropout", 6, "xHH", prepare_dropout, 2},
      {"Elu", 6, "x", with_alpha<torch_elu, 100>},
      {"GeGLU", 29, "xx", prepare_geglu},
      {"Gelu", 20, "x", prepare_gelu},
      {"HardSigmoid", 6, "x", prepare_hard_sigmoid},
      {"HardSwish", 14, "x", unary<hard_swish>},
      {"Hardmax", 1, "x", along_an_axis<hardmax>},
      {"LeakyRelu", 6, "x", with_alpha<leaky_relu, 1>},
      {"LogSoftmax", 1, "x", along_an_axis<log_softmax>},
      {"Mish", 18, "x", unary<mish>},
      {"PRelu", 6, "xw", prepare_prelu},
      {"Relu", 6, "x", unary<relu>},
      {"Selu", 6, "x", prepare_selu},
      {"Shrink", 9, "x", prepare_shrink},
      {"Sigmoid", 6, "x", unary<sigmoid>},
      {"Softmax", 1, "x", along_an_axis<softmax>},
      {"Softplus", 1, "x", unary<softplus>},
      {"Softsign", 1, "x", unary<softsign>},
      {"SwiGLU", 28, "xx", prepare_swiglu},
      {"Swish", 24, "x", with_alpha<swish_with, 100>},
      {"Tanh", 6, "x", unary<tanh>},
      {"ThresholdedRelu", 10, "x", with_alpha<trelu, 100>},
  };
}

}  // namespace ferry::onnx
