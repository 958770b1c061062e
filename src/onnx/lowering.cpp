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
