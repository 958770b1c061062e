#include "epilogue.hpp"

#include <algorithm>

namespace ferry::core::cudnn {
namespace {

/// The x of `x <= 0 ? 0 : x`, if that is what the instruction computes.
std::optional<int> relu_argument(const Expr& expr, int index) {
  const auto is_zero = [&](int at) {
    return expr.code[at].op == ScalarOp::constant && expr.code[at].payload == 0;
  };
  const Instruction& choice = expr.code[index];
  if (choice.op != ScalarOp::select || !is_zero(choice.args[1])) return {};
  const Instruction& test = expr.code[choice.args[0]];
  if (test.op != ScalarOp::less_equal || test.args[0] != choice.args[2] || !is_zero(test.args[1])) {
    return {};
  }
  return choice.args[2];
}

/// Splits a sum into its terms. Stops early if there are more than the fused call has.
std::vector<Instruction> terms_of(const Expr& expr, int index) {
  std::vector<Instruction> terms = {expr.code[index]};
  for (size_t i = 0; i < terms.size() && terms.size() <= 3;) {
    if (const Instruction sum = terms[i]; sum.op == ScalarOp::add) {
      terms[i] = expr.code[sum.args[0]];
      terms.push_back(expr.code[sum.args[1]]);
    } else {
      ++i;
    }
  }
  return terms;
}

bool is_per_channel(const Layout& layout) {
  Strides strides = repeated(layout.rank(), 0);
  strides[1] = layout.shape[1] > 1 ? 1 : 0;
  return layout.strides == strides;
}

}  // namespace

std::optional<Epilogue> epilogue_of(const Problem& problem) {
  const Operand& output = problem.outputs[0];
  const std::vector<Operand> operands = problem.operands();
  const auto is_unlike = [&](const Operand& operand) { return operand.dtype != output.dtype; };
  if (std::get<Convolution>(problem.root).direction != Direction::forward ||
      !problem.prologues[0].is_plain() || !problem.prologues[1].is_plain() ||
      problem.outputs.size() != 1 || std::any_of(operands.begin(), operands.end(), is_unlike)) {
    return {};
  }

  const Expr& expr = problem.epilogue.expr;
  const std::optional<int> rectified = relu_argument(expr, expr.results[0]);
  Epilogue epilogue{.has_relu = rectified.has_value()};
  int roots = 0;
  for (const Instruction& term : terms_of(expr, rectified.value_or(expr.results[0]))) {
    if (term.op == ScalarOp::root) {
      ++roots;
      continue;
    }
    if (term.op != ScalarOp::input) return {};
    const Layout& layout = problem.epilogue.inputs[term.payload].layout;
    if (epilogue.bias < 0 && is_per_channel(layout)) {
      epilogue.bias = static_cast<int>(term.payload);
    } else if (epilogue.residual < 0 && layout.strides == output.layout.strides) {
      epilogue.residual = static_cast<int>(term.payload);
    } else {
      return {};
    }
  }
  if (roots != 1 || epilogue.bias < 0) return {};
  return epilogue;
}

}  // namespace ferry::core::cudnn
