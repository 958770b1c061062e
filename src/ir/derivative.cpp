// Slopes are taken forwards, from the input to the result.

#include "ir/derivative.hpp"

#include <numbers>

namespace ferry::core {
namespace {

using Op = ScalarOp;

Term number(Term like, double value) { return like.builder->real(value, like.dtype()); }
Term call(ScalarOp op, Term a, Term b = {}, Term c = {}) { return a.builder->apply(op, a, b, c); }
Term operator-(Term a) { return call(Op::negate, a); }
Term operator+(Term a, Term b) { return call(Op::add, a, b); }
Term operator-(Term a, Term b) { return call(Op::subtract, a, b); }
Term operator*(Term a, Term b) { return call(Op::multiply, a, b); }
Term operator/(Term a, Term b) { return call(Op::divide, a, b); }

/// A boolean, or its negation.
struct Condition {
  Term term;
  bool wanted = true;

  Condition operator!() const { return {term, !wanted}; }
  Term choose(Term a, Term b) const {
    return wanted ? call(Op::select, term, a, b) : call(Op::select, term, b, a);
  }
  Term as_boolean() const { return wanted ? term : call(Op::equal, term, number(term, 0)); }
};

Condition both(const Condition& a, const Condition& b) {
  if (!a.wanted && !b.wanted) return {call(Op::bit_or, a.term, b.term), false};
  return {call(Op::bit_and, a.as_boolean(), b.as_boolean())};
}

Condition either(const Condition& a, const Condition& b) { return !both(!a, !b); }

/// A slope that is exactly zero outside a region, as relu's is. The zero is put in as late as it
/// can be, since multiplying it by an infinite slope further on would give NaN.
struct Tangent {
  Term term;
  std::optional<Condition> region = {};
  bool has_zeros = false;  ///< The term is zero outside the region already.

  Term with_zeros() const {
    return region && !has_zeros ? region->choose(term, number(term, 0)) : term;
  }
  /// The same region, after a step of the chain rule.
  Tangent then(Term next) const { return {next, region}; }
  Tangent where(const Condition& condition) const {
    return {term, region ? both(*region, condition) : condition};
  }
};

/// Nothing stands for an exact zero.
using Slope = std::optional<Tangent>;

Slope chosen(const Condition& condition, const Slope& a, const Slope& b) {
  if (!a && !b) return std::nullopt;
  if (!a || !b) return a ? a->where(condition) : b->where(!condition);
  const Term term = condition.choose(a->with_zeros(), b->with_zeros());
  if (!a->region && !b->region) return Tangent{term};
  return Tangent{term, either(*a->where(condition).region, *b->where(!condition).region), true};
}

Tangent added(const Tangent& a, const Tangent& b) {
  const Term term = a.with_zeros() + b.with_zeros();
  return a.region && b.region ? Tangent{term, either(*a.region, *b.region), true} : Tangent{term};
}

Condition less(Term a, Term b) { return {call(Op::less, a, b)}; }
Condition is_zero(Term a) { return {call(Op::equal, a, number(a, 0))}; }

/// What a change `in` in the first argument of y = op(a, b) adds to y.
Slope by_first(ScalarOp op, const Tangent& in, Term a, Term b, Term y) {
  const Term t = in.term, zero = number(y, 0), one = number(y, 1);
  switch (op) {
    case Op::cast: return Tangent{t, in.region, in.has_zeros};
    case Op::negate: return Tangent{-t, in.region, in.has_zeros};
    case Op::abs: return chosen(less(zero, a), in, in.then(-t).where(less(a, zero)));
    case Op::sqrt: return in.then(t / (y + y));
    case Op::exp: return in.then(t * y);
    case Op::expm1: return in.then(t * call(Op::exp, a));
    case Op::log: return in.then(t / a);
    case Op::log1p: return in.then(t / (one + a));
    case Op::tanh: return in.then(t * (one - y * y));
    // 1 - y would cancel for a large argument.
    case Op::sigmoid: return in.then(t * (y * call(Op::sigmoid, -a)));
    case Op::erf:
      return in.then(t * number(y, 2 * std::numbers::inv_sqrtpi) * call(Op::exp, -(a * a)));
    case Op::sin: return in.then(t * call(Op::cos, a));
    case Op::cos: return in.then(-(t * call(Op::sin, a)));
    case Op::add:
    case Op::subtract: return in;
    case Op::multiply: return in.then(t * b);
    case Op::divide: return in.then(t / b);
    case Op::power: return in.then(t * b * call(Op::power, a, b - one)).where(!is_zero(b));
    case Op::maximum: return in.where(!less(a, b));
    case Op::minimum: return in.where(!less(b, a));
    default: return std::nullopt;
  }
}

Slope by_second(ScalarOp op, const Tangent& in, Term a, Term b, Term y) {
  const Term t = in.term;
  switch (op) {
    case Op::add: return in;
    case Op::subtract: return Tangent{-t, in.region, in.has_zeros};
    case Op::multiply: return in.then(a * t);
    case Op::divide: return in.then(-(t * y / b));
    case Op::power: return in.then(t * y * call(Op::log, a)).where(!is_zero(a));
    case Op::maximum: return in.where(less(a, b));
    case Op::minimum: return in.where(less(b, a));
    default: return std::nullopt;
  }
}

Slope slope_of(const Instruction& instruction, Term y, const std::vector<Term>& values,
               const std::vector<Slope>& slopes) {
  const ScalarOp op = instruction.op;
  const auto [a, b, c] = instruction.args;
  if (arity(op) == 0 || !is_floating(instruction.dtype)) return std::nullopt;
  // The seed keeps its own dtype until it is used. An f32 gradient that is on its way to a half
  // may fit there only after it has been multiplied by the slope.
  const auto slope = [&](int argument) {
    Slope found = slopes[argument];
    if (found && op != Op::cast) found->term = y.builder->cast(found->term, y.dtype());
    return found;
  };
  if (op == Op::select) return chosen({values[a]}, slope(b), slope(c));
  const Slope first = slopes[a] ? by_first(op, *slope(a), values[a], values[b], y) : Slope();
  if (arity(op) == 1 || !slopes[b]) return first;
  const Slope second = by_second(op, *slope(b), values[a], values[b], y);
  return first ? added(*first, *second) : second;
}

}  // namespace

std::optional<Expr> derivative(const Expr& expr, int input, int seed, DType dtype) {
  ExprBuilder builder;
  std::vector<Term> values;
  for (const Instruction& instruction : expr.code)
    values.push_back(builder.copy(instruction, values));
  std::vector<Slope> slopes;
  for (const Instruction& instruction : expr.code) {
    if (instruction.op == ScalarOp::input && instruction.payload == input) {
      slopes.emplace_back(Tangent{builder.input(seed, expr.dtype())});
    } else {
      slopes.push_back(slope_of(instruction, values[slopes.size()], values, slopes));
    }
  }
  const Slope& slope = slopes[expr.results[0]];
  if (!slope) return std::nullopt;
  return builder.finish(builder.cast(slope->with_zeros(), dtype));
}

}  // namespace ferry::core
