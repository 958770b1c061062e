#include "backends/gpu/codegen/tolerance.hpp"

#include <algorithm>
#include <cmath>

namespace ferry::core::gpu {
namespace {

/// What an instruction with tolerance `own` allows one of its arguments.
Tolerance passed_on(const Expr& expr, const Instruction& user, int argument, Tolerance own) {
  using enum ScalarOp;
  if (user.op == cast && is_half(user.dtype)) return Tolerance::relative;
  if (own == Tolerance::none || compute_type(user.dtype) != DType::f32) return Tolerance::none;
  const Instruction& other = expr.code[user.args[argument == 0 ? 1 : 0]];
  const double number = other.op == constant ? std::abs(other.real()) : NAN;
  switch (user.op) {
    case add: return number >= 0.5 ? Tolerance::absolute : Tolerance::relative;
    case multiply: return number <= 1 ? own : Tolerance::relative;
    case cast:
    case negate:
    case abs:
    case sqrt:
    case exp:
    case tanh:
    case sigmoid:
    case erf:
    case subtract:
    case divide:
    case maximum:
    case minimum:
    case select: return Tolerance::relative;
    default: return Tolerance::none;
  }
}

}  // namespace

std::vector<Tolerance> tolerances_of(const Expr& expr, const std::vector<bool>& are_rounded) {
  std::vector<Tolerance> all(expr.code.size(), Tolerance::absolute);
  const auto limit = [&](int instruction, Tolerance most) {
    all[instruction] = std::min(all[instruction], most);
  };
  for (size_t result = 0; result < are_rounded.size(); ++result)
    limit(expr.results[result], are_rounded[result] ? Tolerance::relative : Tolerance::none);
  for (size_t number = all.size(); number-- > 0;) {
    const Instruction& user = expr.code[number];
    for (int argument = 0; argument < arity(user.op); ++argument)
      limit(user.args[argument], passed_on(expr, user, argument, all[number]));
  }
  return all;
}

int product_to_contract(const Expr& expr, size_t instruction, const std::vector<Tolerance>& all) {
  const Instruction& sum = expr.code[instruction];
  if (all.empty() || all[instruction] == Tolerance::none || sum.op != ScalarOp::add ||
      compute_type(sum.dtype) != DType::f32) {
    return -1;
  }
  for (const int side : {0, 1}) {
    if (expr.code[sum.args[side]].op == ScalarOp::multiply &&
        expr.code[sum.args[1 - side]].op == ScalarOp::constant) {
      return sum.args[side];
    }
  }
  return -1;
}

}  // namespace ferry::core::gpu
