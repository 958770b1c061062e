#include "compile/group.hpp"

#include <algorithm>

namespace ferry::core {
namespace {

std::vector<Operand> operands_of(const std::vector<Access>& accesses) {
  std::vector<Operand> operands;
  operands.reserve(accesses.size());
  for (const Access& access : accesses) operands.push_back(access.operand);
  return operands;
}

Stage stage_of(const Formula& formula) {
  return {formula.shape, operands_of(formula.reads), formula.expr};
}

}  // namespace

Formula plain_formula(const Access& access) {
  return {access.operand.shape(), {access}, leaf_expr(ScalarOp::input, access.operand.dtype)};
}

std::optional<Formula> viewed_formula(const Primitive& view, Formula formula, const Shape& shape) {
  formula.shape = shape;
  for (Access& read : formula.reads) {
    const std::optional<Layout> layout = viewed_layout(view, read.operand.layout);
    if (!layout) return std::nullopt;
    read.operand.layout = *layout;
  }
  return formula;
}

void FormulaBuilder::define(const Access& access, Term value) {
  accesses_.push_back(access);
  values_.push_back(value);
}

Term FormulaBuilder::read(const Access& access) {
  const auto slot = std::find(accesses_.begin(), accesses_.end(), access) - accesses_.begin();
  if (slot == accesses_.size()) {
    define(access, expr_.input(static_cast<int>(slot), access.operand.dtype));
  }
  return values_[slot];
}

std::vector<Term> FormulaBuilder::splice(const Formula& formula, int first_anchor) {
  std::vector<Term> inputs;
  inputs.reserve(formula.reads.size());
  for (const Access& access : formula.reads) inputs.push_back(read(access));
  Expr expr = formula.expr;
  for (Instruction& instruction : expr.code) {
    if (instruction.op == ScalarOp::anchor) instruction.payload += first_anchor;
  }
  return expr_.splice(expr, inputs);
}

Formula FormulaBuilder::finish(const Shape& shape, std::span<const Term> results) const {
  Formula formula{shape, {}, expr_.finish(results)};
  for (const int slot : drop_unused_inputs(formula.expr)) formula.reads.push_back(accesses_[slot]);
  return formula;
}

std::vector<Access> Group::reads() const {
  std::vector<Access> all;
  for (const Formula& load : loads) all.insert(all.end(), load.reads.begin(), load.reads.end());
  all.insert(all.end(), store.reads.begin(), store.reads.end());
  return all;
}

Problem Group::problem() const {
  Problem problem{anchor, {}, stage_of(store), operands_of(writes)};
  for (const Formula& load : loads) problem.loads.push_back(stage_of(load));
  return problem;
}

}  // namespace ferry::core
