#include "backends/gpu/recurrent/matrices.hpp"

#include "backends/gpu/codegen/elements.hpp"

namespace ferry::core::gpu {

Value address_in(const Recurrence::Matrix& matrix, Value row, Value column) {
  const Layout& layout = matrix.operand.layout;
  return size(layout.offset) + row * size(layout.strides[0]) + column * size(layout.strides[1]);
}

Values fetch_element(const Recurrence::Matrix& matrix, Value address, Value guard) {
  if (matrix.operand.is_iota) return {convert(address, Type::i64)};
  return load_words({matrix.buffer}, address, matrix.operand.dtype, 1, guard);
}

Values evaluate_on(const Expr& expr, const std::vector<Recurrence::Matrix>& inputs,
                   const StageCode::Fetched& fetched, const Values& roots) {
  Mapping mapping{.expr = &expr, .inputs = inputs.size()};
  for (const Recurrence::Matrix& input : inputs) mapping.operands.push_back(input.operand);
  LaneValues lanes;
  for (const Value& root : roots) lanes.push_back({root});
  Values results;
  for (const Values& result : StageCode(mapping, {}).evaluate_fetched(fetched, lanes))
    results.push_back(result[0]);
  return results;
}

}  // namespace ferry::core::gpu
