#include "onnx/lowering.hpp"

#include <algorithm>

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
  const core::IntegerRange range = core::range_of(dtype);
  return Tensor({lowest ? range.lowest : range.highest}, {}).to(dtype);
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

Tensor root_of_powers(const Tensor& x, double degree) {
  static const Pointwise square_root([](const Tensor& y) { return where(y == 0, 0, sqrt(y)); });
  static const Pointwise any_root(
      [](const Tensor& y, const Tensor& power) { return where(y == 0, 0, pow(y, power)); });
  return degree == 2 ? square_root(x) : any_root(x, 1 / degree);
}

Tensor round_to_even(const Tensor& input) {
  static const Pointwise f([](const Tensor& x) {
    const Tensor below = floor(x), rest = x - below;
    const Tensor is_odd = below != 2 * floor(below / 2);
    return where((rest > 0.5) | ((rest == 0.5) & is_odd), below + 1, below);
  });
  return f(input);
}

Tensor product(const Tensor& a, const Tensor& b, const Epilogue& epilogue) {
  if (is_floating(b.dtype())) {
    return matmul_with(core::is_half(b.dtype()) ? a : a.to(b.dtype()), b, epilogue);
  }
  if (a.rank() == 0 || b.rank() == 0 || a.size(-1) != b.size(b.rank() == 1 ? 0 : -2)) {
    throw ShapeError(fmt::format("cannot multiply {} by {}.", a.shape(), b.shape()));
  }
  const Tensor sums =
      b.rank() == 1 ? sum(a * b, {.axis = -1})
                    : sum(unsqueeze(a, -1) * (a.rank() == 1 ? b : unsqueeze(b, -3)), {.axis = -2});
  return finished(sums.to(a.dtype()), epilogue, a.dtype());
}

}  // namespace ferry::onnx
