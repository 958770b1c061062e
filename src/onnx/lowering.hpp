#pragma once

// What the lowerings share.

#include <deque>
#include <limits>

#include "ferry/arrays.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "nn/layer_support.hpp"
#include "nn/precision.hpp"
#include "onnx/operator.hpp"
#include "tensor/arrays/elementary.hpp"
#include "tensor/data.hpp"
#include "tensor/ops/products.hpp"

namespace ferry::onnx {

using core::joined;
using core::repeated;
using core::subshape;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// For an operator without attributes.
template <Results (*lower)(const Call&)>
Lowering plain(Attributes& /*none*/) {
  return lower;
}

/// For one that is a function of its only input, and keeps its dtype.
template <Tensor (*f)(const Tensor&)>
Lowering unary(Attributes& /*none*/) {
  return [](const Call& call) { return f(call[0]).to(call.dtype(0)); };
}

/// Throws a ShapeError, "expected EXPECTATION.", unless it holds.
template <class... Arguments>
void expect(bool holds, fmt::format_string<const Arguments&...> expectation,
            const Arguments&... arguments) {
  if (!holds) throw ShapeError("expected " + fmt::format(expectation, arguments...) + ".");
}

/// A list that was an attribute until some opset, and is an input from then on.
class IntegerList {
 public:
  IntegerList(Attributes& attributes, std::string_view name, size_t input, int64_t input_since);
  Integers operator()(const Call& call) const {
    return call.has(input_) ? call.integers(input_) : attribute_;
  }

 private:
  size_t input_;
  Integers attribute_;
};

/// The axis that a number, which may count from the end, stands for.
inline int axis_of(const Tensor& x, int64_t axis) { return resolve_axis(axis, x.shape()); }
/// The same for each of a list, in which no axis may come twice.
Integers axes_of(const Tensor& x, const Integers& axes, int extra_axes = 0);

/// Throws if a size is negative, or their product overflows.
inline Shape checked_shape(const Shape& shape) {
  shape.elements();
  return shape;
}

/// The lowest value of the dtype, or else the highest; for reals, an infinity.
Tensor extreme(DType dtype, bool lowest);
/// `matmul`, for integers too. Like a layer, it takes the dtype of `b`, where weights are, unless
/// that is a half and `a` is not.
Tensor product(const Tensor& a, const Tensor& b, const Epilogue& epilogue = {});

/// The lowering of a standard operator, for another that is made of it and has its attributes.
inline Lowering lowering_of(std::string_view name, Attributes& attributes) {
  return find_operator(name)->prepare(attributes);
}

/// A norm's epsilon, which must not be negative.
double epsilon_of(Attributes& attributes, double otherwise = 1e-5F);

/// A Conv's attributes, as a function of the shapes of its input and weight.
std::function<ConvGeometry(const Shape&, const Shape&)> conv_geometry(Attributes& attributes);

/// One that is named in an attribute, in any case. It takes what it needs from the front of the
/// lists, or else its defaults.
Activation named_activation(Attributes& attributes, std::string_view name,
                            std::deque<double>& alphas, std::deque<double>& betas);

}  // namespace ferry::onnx
