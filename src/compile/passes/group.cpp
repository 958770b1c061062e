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
  return {formula.shape, operands_of(formula.reads), formula.expr, formula.is_invariant};
}

bool is_one_number(const Operand& operand) {
  return !operand.is_iota && distinct_elements(operand.layout) == 1;
}

/// Where a single number lies is left to its binding. Layers that differ only in that, as when each
/// takes its own rate from an optimiser's table, are then one problem, compiled and tuned once.
Stage epilogue_stage_of(const Formula& formula) {
  Stage stage = stage_of(formula);
  for (Operand& input : stage.inputs) {
    if (is_one_number(input)) input.layout.offset = 0;
  }
  return stage;
}

void note_origins(const Group& chain, std::vector<Problem>& problems) {
  std::vector<const Access*> seen;
  auto problem = problems.begin();
  Group::for_each_access(chain, [&](const Access& access, Group::Use) {
    const Layout& layout = access.operand.layout;
    seen.push_back(&access);
    const auto first = std::ranges::find_if(seen, [&](const Access* other) {
      return other->buffer == access.buffer && other->operand.dtype == access.operand.dtype &&
             have_one_place_for_each_index(other->operand.layout, layout);
    });
    if (std::ssize(problem->origins) == problem->end_of_outputs()) ++problem;
    problem->origins.push_back(static_cast<int>(first - seen.begin()));
  });
}

}  // namespace

bool Formula::is_transcendental() const {
  return std::ranges::any_of(expr.code, [](const Instruction& one) {
    return one.op >= ScalarOp::exp && one.op <= ScalarOp::cos;
  });
}

Formula plain_formula(const Access& access) {
  return {access.operand.shape(),
          access.recipe,
          {access},
          leaf_expr(ScalarOp::input, access.operand.dtype)};
}

std::optional<Access> derived_access(Recipes::Kind kind, Access access, Recipe like) {
  const std::optional<Recipe> recipe = Recipes::derived(kind, access.recipe, like);
  if (!recipe) return std::nullopt;
  access.recipe = *recipe;
  access.operand.layout = recipe->layout();
  return access;
}

std::optional<Formula> derived_formula(Recipes::Kind kind, Formula formula, Recipe like) {
  const bool permutes = kind == Recipes::Kind::sorted || kind == Recipes::Kind::unsorted;
  formula.recipe = permutes ? Recipes::derived(kind, formula.recipe, like).value() : like;
  formula.shape = formula.recipe.shape();
  for (Access& read : formula.reads) {
    const std::optional<Access> derived = derived_access(kind, read, like);
    if (!derived) return std::nullopt;
    read = *derived;
  }
  return formula;
}

Access relaid(Access access, const Layout& layout) {
  access.operand.layout = layout;
  access.recipe = access.recipe.book->fixed(layout);
  return access;
}

Formula relaid(Formula formula, const Shape& shape,
               const std::function<Layout(const Access&)>& layout_for) {
  formula.shape = shape;
  formula.recipe = formula.recipe.book->fixed(row_major_layout(shape));
  for (Access& read : formula.reads) read = relaid(read, layout_for(read));
  return formula;
}

Access index_along(int axis, const Shape& shape, const Access& any) {
  Layout layout{shape, repeated(shape.rank(), 0)};
  layout.strides[axis] = 1;
  return relaid({any.buffer, {DType::i64, {}, true}, any.recipe}, layout);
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

std::vector<Term> FormulaBuilder::splice(const Formula& formula, int first_root) {
  std::vector<Term> inputs;
  inputs.reserve(formula.reads.size());
  for (const Access& access : formula.reads) inputs.push_back(read(access));
  Expr expr = formula.expr;
  for (Instruction& instruction : expr.code) {
    if (instruction.op == ScalarOp::root) instruction.payload += first_root;
  }
  return expr_.splice(expr, inputs);
}

Formula FormulaBuilder::finish(Recipe shape, std::span<const Term> results) const {
  Formula formula{shape.shape(), shape, {}, expr_.finish(results)};
  for (const int slot : drop_unused_inputs(formula.expr)) formula.reads.push_back(accesses_[slot]);
  return formula;
}

std::vector<Access> Group::reads() const {
  std::vector<Access> all;
  for (const Formula& prologue : prologues) extend(all, prologue.reads);
  extend(all, epilogue.reads);
  if (side) extend(all, side->epilogue.reads);
  for (const Group& follower : fused_groups) extend(all, follower.reads());
  return all;
}

std::vector<Access> Group::all_writes() const {
  std::vector<Access> all = writes;
  if (side) extend(all, side->writes);
  for (const Group& follower : fused_groups) extend(all, follower.writes);
  return all;
}

std::vector<Binding> Group::bindings() const {
  std::vector<Binding> all;
  for_each_access(*this, [&](const Access& access, Use use) {
    const Operand& operand = access.operand;
    const bool is_moved = use == Use::epilogue && is_one_number(operand);
    all.push_back({access.buffer, is_moved ? operand.layout.offset * size_of(operand.dtype) : 0});
  });
  return all;
}

std::vector<Problem> Group::problems() const {
  std::vector<Problem> all;
  all.reserve(1 + fused_groups.size());
  all.push_back(problem());
  for (const Group& follower : fused_groups) all.push_back(follower.problem());
  if (is_chain()) note_origins(*this, all);
  return all;
}

Problem Group::problem() const {
  Problem problem{root, {}, epilogue_stage_of(epilogue), operands_of(writes)};
  for (const Formula& prologue : prologues) problem.prologues.push_back(stage_of(prologue));
  if (side) {
    problem.side = {side->elements, side->reduction, epilogue_stage_of(side->epilogue),
                    operands_of(side->writes), side->factor};
  }
  return problem;
}

std::set<int> invariant_sources(const Graph& graph) {
  std::set<int> buffers;
  for (const int source : graph.sources()) {
    if (graph.nodes()[source].kind <= SourceKind::captured) buffers.insert(source);
  }
  for (const GraphOutput& output : graph.outputs()) {
    if (output.overwrites) buffers.erase(*output.overwrites);
  }
  return buffers;
}

}  // namespace ferry::core
