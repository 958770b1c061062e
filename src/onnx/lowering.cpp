#include "onnx/lowering.hpp"

#include <algorithm>
#include <cmath>

#include "ferry/attention.hpp"

namespace ferry::onnx {

IntegerList::IntegerList(Attributes& attributes, std::string_view name, size_t input,
                         int64_t input_since)
    : input_(input) {
  if (attributes.opset() >= input_since) return;
  attribute_ = attributes.integers(name);
  if (attributes.has_input(input)) attributes.refuse(fmt::format("with {} as an input", name));
}

Integers axes_of(const Tensor& x, const Integers& axes, int extra_axes) {
  Integers resolved;
  for (const int64_t given : axes) {
    const int axis = resolve_axis(given, x.shape(), extra_axes);
    expect(std::ranges::count(resolved, axis) == 0, "each axis once, found {} twice", axis);
    resolved.push_back(axis);
  }
  return resolved;
}

Tensor extreme(DType dtype, bool lowest) {
  if (is_floating(dtype)) return full({}, lowest ? -infinity : infinity, dtype);
  if (core::is_unsigned(dtype)) return full({}, lowest ? 0 : 255, DType::u8).to(dtype);
  const int64_t least = INT64_MIN >> (64 - 8 * size_of(dtype));
  return Tensor({lowest ? least : ~least}, {}).to(dtype);
}

// No primitive divides integers. f64 gives the first 53 bits, and dividing what is left the rest.
Tensor quotient(const Tensor& a, const Tensor& b) {
  static const Pointwise f([](const Tensor& top, const Tensor& bottom) {
    const auto estimate = [&](const Tensor& x) {
      return (x.to(DType::f64) / bottom.to(DType::f64)).to(DType::i64);
    };
    const Tensor rough = estimate(top);
    const Tensor near = rough + estimate(top - rough * bottom);
    const Tensor rest = top - near * bottom;
    const Tensor overshot = (rest != 0) & ((rest < 0) != (top < 0));
    return where(bottom == 0, 0, where(overshot, near - sign(near), near));
  });
  return f(a.to(DType::i64), b.to(DType::i64)).to(a.dtype());
}

Tensor product(const Tensor& a, const Tensor& b) {
  if (is_floating(b.dtype())) return matmul(a.to(b.dtype()), b);
  if (a.rank() == 0 || b.rank() == 0 || a.size(-1) != b.size(b.rank() == 1 ? 0 : -2)) {
    throw ShapeError(fmt::format("cannot multiply {} by {}.", a.shape(), b.shape()));
  }
  if (b.rank() == 1) return sum(a * b, {.axis = -1}).to(a.dtype());
  const Tensor terms = unsqueeze(a, -1) * (a.rank() == 1 ? b : unsqueeze(b, -3));
  return sum(terms, {.axis = -2}).to(a.dtype());
}

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, double scale,
                 const Tensor& bias) {
  // A CPU multiplies halves no faster, so there the scores and weights need not be rounded to them.
  if (size_of(v.dtype()) == 2 && is_floating(v.dtype()) && q.device() == Device()) {
    return attention(widened(q), widened(k), widened(v), scale, bias).to(v.dtype());
  }
  // Exporters made the heads by this view's inverse, so it seldom copies.
  const auto side_by_side = [](const Tensor& x) {
    return reshape(swap_axes(x, 1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)});
  };
  // The usual scale is 1 / sqrt(features), as far as a file's f32 can say so.
  const double excess = scale * std::sqrt(q.size(3));
  const Tensor queries = std::abs(excess - 1) < 3e-7 ? q : q * excess;
  const Tensor y = dot_product_attention(side_by_side(queries), side_by_side(k), side_by_side(v),
                                         {.bias = bias, .need_weights = false, .nheads = q.size(1)})
                       .y;
  return swap_axes(reshape(y, {q.size(0), q.size(2), q.size(1), v.size(3)}), 1, 2);
}

}  // namespace ferry::onnx
