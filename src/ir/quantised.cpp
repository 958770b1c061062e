#include "ir/quantised.hpp"

namespace ferry::core {

// A Matmul has no attributes. A Convolution's are its groups, and then its stride, dilation and
// padding along each axis in turn.
Composite IntegerProduct::composite(const Primitive& product, std::span<const Operand> inputs) {
  const Operand result = {DType::i32, result_of(product, inputs).layout};
  Composite op{.name = name,
               .attributes = {},
               .result = result,
               .operations = operations_of(problem_for(product, inputs, result))};
  if (const auto* convolution = std::get_if<Convolution>(&product)) {
    op.attributes.push_back(static_cast<double>(convolution->groups));
    for (int axis = 0; axis < convolution->spatial_rank(); ++axis) {
      for (const Shape* sizes : {&convolution->stride, &convolution->dilation, &convolution->pad})
        op.attributes.push_back(static_cast<double>((*sizes)[axis]));
    }
  }
  return op;
}

Problem IntegerProduct::as_product(Problem problem) {
  const std::vector<double> attributes = std::get<Composite>(problem.root).attributes;
  problem.root = Matmul{};
  if (attributes.empty()) return problem;
  Convolution op{.input = problem.prologues[left].shape,
                 .weight = problem.prologues[right].shape,
                 .output = problem.epilogue.shape,
                 .groups = static_cast<int64_t>(attributes[0])};
  for (size_t next = 1; next < attributes.size();) {
    for (Shape* sizes : {&op.stride, &op.dilation, &op.pad})
      sizes->push_back(static_cast<int64_t>(attributes[next++]));
  }
  problem.root = op;
  return problem;
}

Composite BlockwiseProduct::composite(int64_t rows, int64_t columns, int64_t depth) const {
  return {.name = name,
          .attributes = {static_cast<double>(bits), may_round ? 1.0 : 0.0},
          .result = {DType::f32, row_major_layout({rows, columns})},
          .operations = 2.0 * static_cast<double>(rows * columns) * static_cast<double>(depth)};
}

BlockwiseProduct BlockwiseProduct::of(const Composite& composite) {
  return {static_cast<int64_t>(composite.attributes[0]), composite.attributes[1] != 0};
}

}  // namespace ferry::core
