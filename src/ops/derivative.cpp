#include "ops/derivative.hpp"

#include <numbers>

namespace ferry::core {
namespace {

using Op = ScalarOp;

/// Nothing stands for an exact zero.
using Slope = std::optional<Term>;

Term number(Term like, double value) { return like.builder->real(value, like.dtype()); }
Term call(ScalarOp op, Term a, Term b = {}, Term c = {}) { return a.builder->apply(op, a, b, c); }
Term operator-(Term a) { return call(Op::negate, a); }
Term operator+(Term a, Term b) { return call(Op::add, a, b); }
Term operator-(Term a, Term b) { return call(Op::subtract, a, b); }
Term operator*(Term a, Term b) { return call(Op::multiply, a, b); }
Term operator/(Term a, Term b) { return call(Op::divide, a, b); }

Slope chosen(Term condition, const Slope& a, const Slope& b) {
  if (!a && !b) return std::nullopt;
  const Term zero = number(a ? *a : *b, 0);
  return call(Op::select, condition, a.value_or(zero), b.value_or(zero));
}

/// What a change `t` in the first argument of y = op(a, b) adds to y.
Slope by_first(ScalarOp op, Term t, Term a, Term b, Term y) {
  const Term zero = number(y, 0);
  const Term one = number(y, 1);
  switch (op) {
    case Op::cast: return t.builder->cast(t, y.dtype());
    case Op::negate: return -t;
    case Op::abs:
      return chosen(call(Op::less, zero, a), t, chosen(call(Op::less, a, zero), -t, {}));
    case Op::sqrt: return t / (y + y);
    case Op::exp: return t * y;
    case Op::expm1: return t * call(Op::exp, a);
    case Op::log: return t / a;
    case Op::log1p: return t / (one + a);
    case Op::tanh: return t * (one - y * y);
    case Op::erf: return t * number(y, 2 * std::numbers::inv_sqrtpi) * call(Op::exp, -(a * a));
    case Op::sin: return t * call(Op::cos, a);
    case Op::cos: return -(t * call(Op::sin, a));
    case Op::add:
    case Op::subtract: return t;
    case Op::multiply: return t * b;
    case Op::divide: return t / b;
    case Op::power:
      return chosen(call(Op::equal, b, zero), {}, t * b * call(Op::power, a, b - one));
    case Op::maximum: return chosen(call(Op::less, a, b), {}, t);
    case Op::minimum: return chosen(call(Op::less, b, a), {}, t);
    default: return std::nullopt;
  }
}

Slope by_second(ScalarOp op, Term t, Term a, Term b, Term y) {
  switch (op) {
    case Op::add: return t;
    case Op::subtract: return -t;
    case Op::multiply: return a * t;
    case Op::divide: return -(t * y / b);
    case Op::power: return chosen(call(Op::equal, a, number(y, 0)), {}, t * y * call(Op::log, a));
    case Op::maximum: return chosen(call(Op::less, a, b), t, {});
    case Op::minimum: return chosen(call(Op::less, b, a), t, {});
    default: return std::nullopt;
  }
}

Slope slope_of(const Instruction& instruction, Term y, const std::vector<Term>& values,
               const std::vector<Slope>& slopes) {
  const ScalarOp op = instruction.op;
  const auto [a, b, c] = instruction.args;
  if (arity(op) == 0 || !is_floating(instruction.dtype)) return std::nullopt;
  if (op == Op::select) return chosen(values[a], slopes[b], slopes[c]);
  const Slope first = slopes[a] ? by_first(op, *slopes[a], values[a], values[b], y) : Slope();
  if (arity(op) == 1 || !slopes[b]) return first;
  const Slope second = by_second(op, *slopes[b], values[a], values[b], y);
  return first ? *first + *second : second;
}

}  // namespace

std::optional<Expr> derivative(const Expr& expr, int input, int seed) {
  ExprBuilder builder;
  std::vector<Term> values;
  for (const Instruction& instruction : expr.code)
    values.push_back(builder.copy(instruction, values));
  std::vector<Slope> slopes;
  DType input_dtype = DType::f32;
  for (const Instruction& instruction : expr.code) {
    if (instruction.op == ScalarOp::input && instruction.payload == input) {
      input_dtype = instruction.dtype;
      slopes.emplace_back(builder.cast(builder.input(seed, expr.dtype()), input_dtype));
    } else {
      slopes.push_back(slope_of(instruction, values[slopes.size()], values, slopes));
    }
  }
  const Slope& slope = slopes[expr.results[0]];
  if (!slope) return std::nullopt;
  return builder.finish(builder.cast(*slope, input_dtype));
}

}  // namespace ferry::core
