#include "ir/expr.hpp"

#include <algorithm>
#include <bit>
#include <tuple>

#include "base/format.hpp"
#include "base/half.hpp"

namespace ferry::core {

double rounded_to(DType dtype, double value) {
  return with_float_format(dtype, [&]<class Format>(Format) -> double {
    return Format::read(Format::write(static_cast<typename Format::Value>(value)));
  });
}

double Instruction::real() const { return std::bit_cast<double>(payload); }

bool Instruction::operator<(const Instruction& other) const {
  return std::tie(op, dtype, payload, args) <
         std::tie(other.op, other.dtype, other.payload, other.args);
}

bool are_alike(const Expr& a, const Expr& b) {
  const auto alike = [](const Instruction& x, const Instruction& y) {
    return x.op == y.op && x.dtype == y.dtype && x.args == y.args &&
           (x.op == ScalarOp::constant || x.payload == y.payload);
  };
  return a.results == b.results && std::ranges::equal(a.code, b.code, alike);
}

void append(Key& key, const Expr& expr) {
  key.add(expr.code.size());
  for (const auto& [op, dtype, args, payload] : expr.code) {
    key.add(op, dtype);
    if (arity(op) == 0) key.add(payload);
    for (int arg = 0; arg < arity(op); ++arg) key.add(args[arg]);
  }
  key.add(expr.results);
}

Expr leaf_expr(ScalarOp leaf, DType dtype) { return {{Instruction{leaf, dtype}}, {0}}; }

DType Term::dtype() const { return builder->code_[index].dtype; }

Term ExprBuilder::add(const Instruction& instruction) {
  const auto [place, is_new] = known_.emplace(instruction, static_cast<int>(code_.size()));
  if (is_new) {
    needs_rounding_.push_back(needs_rounding(instruction));
    code_.push_back(instruction);
  }
  return {this, place->second};
}

bool ExprBuilder::needs_rounding(const Instruction& instruction) const {
  if (!is_half(instruction.dtype)) return false;
  const auto passes_on = [&](int place) {
    const int argument = instruction.args[place];
    return needs_rounding_[argument] || code_[argument].dtype != instruction.dtype;
  };
  switch (instruction.op) {
    case ScalarOp::input:
    case ScalarOp::cast: return false;
    case ScalarOp::constant:
      return rounded_to(instruction.dtype, instruction.real()) != instruction.real();
    case ScalarOp::negate:
    case ScalarOp::abs:
    case ScalarOp::floor: return passes_on(0);
    case ScalarOp::maximum:
    case ScalarOp::minimum: return passes_on(0) || passes_on(1);
    case ScalarOp::select: return passes_on(1) || passes_on(2);
    default: return true;
  }
}

Term ExprBuilder::real(double value, DType dtype) {
  if (is_floating(dtype)) {
    const double held = dtype == DType::f64 ? value : static_cast<float>(value);
    return add({ScalarOp::constant, dtype, {}, std::bit_cast<int64_t>(held)});
  }
  if (dtype == DType::boolean) return integer(value != 0 ? 1 : 0, dtype);
  if (!(value >= -0x1p63 && value < 0x1p63)) {
    throw ShapeError(fmt::format("The number {} does not fit in {}.", value, dtype));
  }
  return integer(static_cast<int64_t>(value), dtype);
}

Term ExprBuilder::integer(int64_t value, DType dtype) {
  if (is_floating(dtype)) return real(static_cast<double>(value), dtype);
  if (dtype == DType::boolean) value = value != 0 ? 1 : 0;
  if (!holds(dtype, value)) {
    throw ShapeError(
        fmt::format("The number {} does not fit in {}. Convert the tensor to a wider type first.",
                    value, dtype));
  }
  return add({ScalarOp::constant, dtype, {}, value});
}

Term ExprBuilder::cast(Term value, DType dtype) {
  return value.dtype() == dtype ? value : add({ScalarOp::cast, dtype, {value.index}});
}

Term ExprBuilder::as_stored(Term value) {
  if (!needs_rounding_[value.index]) return value;
  const Instruction source = code_[value.index];
  if (source.op == ScalarOp::constant)
    return real(rounded_to(source.dtype, source.real()), source.dtype);
  return add({ScalarOp::cast, source.dtype, {value.index}});
}

Term ExprBuilder::apply(ScalarOp op, Term a, Term b, Term c) {
  const DType dtype = op == ScalarOp::select ? b.dtype() : a.dtype();
  // A number is compared as the dtype holds it, so that x == 0.1 finds a stored 0.1.
  if (is_comparison(op)) return add({op, DType::boolean, {as_stored(a).index, as_stored(b).index}});
  // Narrow integers are computed as i32. The cast back is what wraps them, fused or not.
  const bool can_overflow = op == ScalarOp::negate || op == ScalarOp::abs || op == ScalarOp::add ||
                            op == ScalarOp::subtract || op == ScalarOp::multiply;
  if (can_overflow && !is_floating(dtype) && size_of(dtype) < 4) {
    const Term second = arity(op) == 2 ? cast(b, DType::i32) : Term{};
    return cast(apply(op, cast(a, DType::i32), second), dtype);
  }
  return add({op, dtype, {a.index, b.index, c.index}});
}

Term ExprBuilder::copy(Instruction instruction, std::span<const Term> terms) {
  for (int arg = 0; arg < arity(instruction.op); ++arg) {
    instruction.args[arg] = terms[instruction.args[arg]].index;
  }
  // The arguments may have become terms that need rounding, or that need it no longer.
  const Term first = {this, instruction.args[0]}, second = {this, instruction.args[1]};
  if (is_comparison(instruction.op)) return apply(instruction.op, first, second);
  if (instruction.op == ScalarOp::cast && is_half(instruction.dtype) &&
      first.dtype() == instruction.dtype) {
    return as_stored(first);
  }
  return add(instruction);
}

std::vector<Term> ExprBuilder::splice(const Expr& expr, std::span<const Term> inputs,
                                      std::span<const Term> roots) {
  std::vector<Term> terms;
  terms.reserve(expr.code.size());
  for (const Instruction& instruction : expr.code) {
    if (instruction.op == ScalarOp::input) {
      terms.push_back(inputs[instruction.payload]);
    } else if (instruction.op == ScalarOp::root && !roots.empty()) {
      terms.push_back(roots[instruction.payload]);
    } else {
      terms.push_back(copy(instruction, terms));
    }
  }
  std::vector<Term> results;
  results.reserve(expr.results.size());
  for (const int result : expr.results) results.push_back(terms[result]);
  return results;
}

Expr ExprBuilder::finish(std::span<const Term> results) const {
  std::vector<bool> needed(code_.size());
  for (const Term& result : results) needed[result.index] = true;
  for (size_t index = code_.size(); index-- > 0;) {
    if (!needed[index]) continue;
    for (int arg = 0; arg < arity(code_[index].op); ++arg) needed[code_[index].args[arg]] = true;
  }
  Expr expr;
  expr.code.reserve(code_.size());
  std::vector<int> renumbered(code_.size());
  for (size_t index = 0; index < code_.size(); ++index) {
    if (!needed[index]) continue;
    renumbered[index] = static_cast<int>(expr.code.size());
    Instruction& kept = expr.code.emplace_back(code_[index]);
    for (int arg = 0; arg < arity(kept.op); ++arg) kept.args[arg] = renumbered[kept.args[arg]];
  }
  for (const Term& result : results) expr.results.push_back(renumbered[result.index]);
  return expr;
}

std::vector<int> drop_unused_inputs(Expr& expr) {
  std::vector<int> former;
  for (Instruction& instruction : expr.code) {
    if (instruction.op != ScalarOp::input) continue;
    former.push_back(static_cast<int>(instruction.payload));
    instruction.payload = static_cast<int64_t>(former.size()) - 1;
  }
  return former;
}

}  // namespace ferry::core
