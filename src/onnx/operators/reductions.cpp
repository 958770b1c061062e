#include "ferry/derivatives.hpp"
#include "onnx/lowering.hpp"

namespace ferry::onnx {
namespace {

/// Each keeps the reduced axes.
using Reduction = Tensor (*)(const Tensor&, const Integers& axes);

ReduceOptions over(const Integers& axes) { return {.axis = axes, .keep_axes = true}; }

/// Integers are summed and squared in i64.
Tensor wide(const Tensor& x) { return is_floating(x.dtype()) ? x : x.to(DType::i64); }

/// For a function that gives reals even of integers.
Tensor real(const Tensor& x) { return is_floating(x.dtype()) ? x : x.to(DType::f64); }

Tensor total(const Tensor& x, const Integers& axes) { return sum(x, over(axes)); }
Tensor multiplied(const Tensor& x, const Integers& axes) { return prod(x, over(axes)); }
Tensor l1(const Tensor& x, const Integers& axes) { return total(abs(x), axes); }
Tensor squares(const Tensor& x, const Integers& axes) { return total(square(wide(x)), axes); }
Tensor l2(const Tensor& x, const Integers& axes) {
  return root_of_powers(squares(real(x), axes), 2);
}
Tensor log_sum(const Tensor& x, const Integers& axes) { return log(total(real(x), axes)); }
Tensor log_sum_exp(const Tensor& x, const Integers& axes) { return logsumexp(real(x), over(axes)); }

Tensor average(const Tensor& x, const Integers& axes) {
  if (is_floating(x.dtype())) return mean(x, over(axes));
  const Tensor sums = total(x, axes);
  return quotient(sums, filled(sums, {}, core::picked(x.shape(), axes).elements()));
}

template <bool is_max>
Tensor extremes(const Tensor& x, const Integers& axes) {
  if (x.elements() > 0) return is_max ? max(x, over(axes)) : min(x, over(axes));
  return broadcast_to(extreme(x.dtype(), is_max), total(x, axes).shape());
}

/// The same, but equal elements share the gradient.
template <bool is_max>
Tensor shared_extremes(const Tensor& x, const Integers& axes) {
  const Tensor y = extremes<is_max>(stop_gradient(x), axes);
  return custom_gradient(y, {x}, [=](const Tensor& g) {
    const Tensor is_extreme = (x == y) | isnan(x);
    return std::vector{where(is_extreme, g / total(is_extreme, axes), 0)};
  });
}

/// ONNX has no sums of booleans or narrow integers, but PyTorch exports some, which it does in i64.
Tensor in_type_of(const Tensor& result, const Tensor& x) {
  return size_of(x.dtype()) < 4 && result.dtype() == DType::i64 ? result : result.to(x.dtype());
}

template <Reduction f, int axes_as_input_since = 18>
Lowering reduction(Attributes& attributes) {
  const IntegerList given(attributes, "axes", 1, axes_as_input_since);
  const bool keeps_axes = attributes.flag("keepdims", true);
  return [=, none_means_all = !attributes.flag("noop_with_empty_axes")](const Call& call) {
    const Tensor x = call[0];
    Integers axes = axes_of(x, given(call));
    if (axes.empty() && none_means_all) axes = axes_from(0, x.rank());
    Shape shape;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const bool is_reduced = core::contains(axes, axis);
      if (!is_reduced || keeps_axes) shape.push_back(is_reduced ? 1 : x.size(axis));
    }
    return reshape(in_type_of(f(x, axes), x), shape);
  };
}

/// Of PyTorch's functions only `max` along one axis, which also gives a position, picks one of
/// equals.
template <bool is_max>
Lowering prepare_extremes(Attributes& attributes) {
  const bool has_axes = attributes.has("axes") || attributes.has_input(1);
  const bool shares = !has_axes || attributes.is_named_after(is_max ? "amax" : "amin") ||
                      attributes.is_named_after("norm");
  return shares ? reduction<shared_extremes<is_max>>(attributes)
                : reduction<extremes<is_max>>(attributes);
}

template <Tensor (*f)(const Tensor&, const ReduceOptions&)>
Lowering position(Attributes& attributes) {
  const int64_t given = attributes.integer("axis", 0);
  const bool keeps_axes = attributes.flag("keepdims", true);
  return [=, takes_last = attributes.flag("select_last_index")](const Call& call) {
    const Tensor x = call[0];
    const int axis = axis_of(x, given);
    if (!takes_last) return f(x, {axis, keeps_axes});
    return x.size(axis) - 1 - f(flip(x, axis), {axis, keeps_axes});
  };
}

Lowering prepare_running_sum(Attributes& attributes) {
  const bool is_exclusive = attributes.flag("exclusive"), is_reversed = attributes.flag("reverse");
  return [=](const Call& call) {
    Tensor x = call[0];
    const int axis = axis_of(x, call.integer(1));
    if (is_reversed) x = flip(x, axis);
    if (is_exclusive) {
      x = concatenate({zeros_like(slice(x, axis, {0, 1})), slice(x, axis, {0, -1})}, axis);
    }
    const Tensor sums = in_type_of(cumsum(x, axis), x);
    return is_reversed ? flip(sums, axis) : sums;
  };
}

}  // namespace

Operators reduction_operators() {
  return {
      {"ArgMax", 1, "x", position<argmax>},
      {"ArgMin", 1, "x", position<argmin>},
      {"CumSum", 11, "xh", prepare_running_sum},
      {"ReduceL1", 1, "xH", reduction<l1>},
      {"ReduceL2", 1, "xH", reduction<l2>},
      {"ReduceLogSum", 1, "xH", reduction<log_sum>},
      {"ReduceLogSumExp", 1, "xH", reduction<log_sum_exp>},
      {"ReduceMax", 1, "xH", prepare_extremes<true>},
      {"ReduceMean", 1, "xH", reduction<average>},
      {"ReduceMin", 1, "xH", prepare_extremes<false>},
      {"ReduceProd", 1, "xH", reduction<multiplied>},
      {"ReduceSum", 1, "xH", reduction<total, 13>},
      {"ReduceSumSquare", 1, "xH", reduction<squares>},
  };
}

}  // namespace ferry::onnx
