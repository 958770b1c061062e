#include "compile/passes/group.hpp"

#include <algorithm>

#include "base/lists.hpp"

namespace ferry::core {
namespace {

std::vector<Operand> operands_of(const std::vector<Access>& accesses) {
  std::vector<Operand> operands;
  operands.reserve(accesses.size());
  for (const Access& access : accesses) operands.push_back(access.operand);
  return operands;
}

Stage stage_of(const Formula& formula) {
  return {formula.shape, operands_of(formula.reads), formula.expr, formula.is_steady};
}

bool is_one_number(const Operand& operand) {
  return !operand.counts && distinct_elements(operand.layout) == 1;
}

/// Where a single number lies is left to its binding. Layers that differ only in that, as when each
/// takes its own rate from an optimiser's table, are then one problem, compiled and tuned once.
Stage store_stage_of(const Formula& formula) {
  Stage stage = stage_of(formula);
  for (Operand& input : stage.inputs) {
    if (is_one_number(input)) input.layout.offset = 0;
  }
  return stage;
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
  for (const Formula& load : loads) extend(all, load.reads);
  extend(all, store.reads);
  if (side) extend(all, side->store.reads);
  for (const Group& sequel : sequels) extend(all, sequel.reads());
  return all;
}

std::vector<Access> Group::all_writes() const {
  std::vector<Access> all = writes;
  if (side) extend(all, side->writes);
  for (const Group& sequel : sequels) extend(all, sequel.writes);
  return all;
}

std::vector<Binding> Group::bindings() const {
  std::vector<Binding> all;
  const auto add = [&](const std::vector<Access>& accesses, bool feed_a_store) {
    for (const auto& [buffer, operand] : accesses) {
      const bool is_moved = feed_a_store && is_one_number(operand);
      all.push_back({buffer, is_moved ? operand.layout.offset * size_of(operand.dtype) : 0});
    }
  };
  for (const Formula& load : loads) add(load.reads, false);
  add(store.reads, true);
  add(writes, false);
  if (side) {
    add(side->store.reads, true);
    add(side->writes, false);
  }
  for (const Group& sequel : sequels) extend(all, sequel.bindings());
  return all;
}

std::vector<Problem> Group::problems() const {
  std::vector<Problem> all = {problem()};
  for (const Group& sequel : sequels) all.push_back(sequel.problem());
  return all;
}

Problem Group::problem() const {
  Problem problem{anchor, {}, store_stage_of(store), operands_of(writes)};
  for (const Formula& load : loads) problem.loads.push_back(stage_of(load));
  if (side) {
    problem.side = {side->elements, side->reduction, store_stage_of(side->store),
                    operands_of(side->writes)};
  }
  return problem;
}

}  // namespace ferry::core
