#include "onnx/lowering.hpp"
#include "tensor/arrays/einsum.hpp"

namespace ferry::onnx {
namespace {

Results matrix_product(const Call& call) {
  return product(call[0], call[1], {.is_wide = !call.is_rounded()});
}

Lowering prepare_gemm(Attributes& attributes) {
  if (attributes.opset() < 7) attributes.ignore("broadcast");
  const double alpha = attributes.real("alpha", 1), beta = attributes.real("beta", 1);
  const bool turns_a = attributes.flag("transA"), turns_b = attributes.flag("transB");
  return [=](const Call& call) {
    const auto factor = [&](size_t i, bool turns) {
      return turns && call.shape(i).rank() > 1 ? swap_axes(call[i], -1, -2) : call[i];
    };
    const Tensor a = factor(0, turns_a), b = factor(1, turns_b);
    const Tensor c = beta != 0 ? call[2] : Tensor();
    if (c.has_value() && a.rank() == 2 && b.rank() == 2) {
      const Shape result = {a.size(0), b.size(1)};
      expect(core::broadcast_shapes(c.shape(), result) == result,
             "a C that broadcasts to {}, found {}", result, c.shape());
    }
    if (alpha == 1 && beta == 1) return product(a, b, {c, !call.is_rounded()});
    Tensor y = product(a, b, {.is_wide = true});
    const DType dtype = y.dtype();
    const auto scaled = [&](const Tensor& x, double by) {
      return by == 1 ? x : by * (is_floating(dtype) ? x : x.to(DType::f64));
    };
    y = scaled(y, alpha);
    if (c.has_value()) y += scaled(c.to(dtype), beta);
    return y.to(dtype);
  };
}

Lowering prepare_einsum(Attributes& attributes) {
  attributes.require("equation");
  const std::string text = attributes.text("equation");
  std::optional<Equation> equation;
  try {
    equation.emplace(text);
  } catch (const ShapeError&) {
    attributes.refuse(fmt::format("with the equation \"{}\"", text));
  }
  return [equation](const Call& call) {
    std::vector<Tensor> operands;
    for (size_t i = 0; i < call.size(); ++i) operands.push_back(call[i]);
    return (*equation)(operands, true);
  };
}

}  // namespace

Operators product_operators() {
  return {
      {"Einsum", 12, "w*", prepare_einsum},
      {"Gemm", 6, "wwW", prepare_gemm},
      {"MatMul", 1, "ww", plain<matrix_product>},
  };
}

}  // namespace ferry::onnx
