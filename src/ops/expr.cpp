#include "ops/expr.hpp"

#include <bit>
#include <tuple>

#include "base/format.hpp"
#include "base/half.hpp"

namespace ferry::core {

double Instruction::real() const { return std::bit_cast<double>(payload); }

bool Instruction::operator<(const Instruction& other) const {
  return std::tie(op, dtype, payload, args) <
         std::tie(other.op, other.dtype, other.payload, other.args);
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
  if (is_new) code_.push_back(instruction);
  return {this, place->second};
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
  const DType dtype = value.dtype();
  const Instruction source = code_[value.index];
  if (!is_floating(dtype) || size_of(dtype) > 2 || source.op == ScalarOp::cast) return value;
  if (source.op != ScalarOp::constant) return add({ScalarOp::cast, dtype, {value.index}});
  const auto number = static_cast<float>(source.real());
  return real(dtype == DType::f16 ? f16_to_float(float_to_f16(number))
                                  : bf16_to_float(float_to_bf16(number)),
              dtype);
}

Term ExprBuilder::apply(ScalarOp op, Term a, Term b, Term c) {
  const DType dtype = op == ScalarOp::select ? b.dtype() : a.dtype();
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
  return add(instruction);
}

std::vector<Term> ExprBuilder::splice(const Expr& expr, std::span<const Term> inputs,
                                      std::span<const Term> anchors) {
  std::vector<Term> terms;
  terms.reserve(expr.code.size());
  for (const Instruction& instruction : expr.code) {
    if (instruction.op == ScalarOp::input) {
      terms.push_back(inputs[instruction.payload]);
    } else if (instruction.op == ScalarOp::anchor && !anchors.empty()) {
      terms.push_back(anchors[instruction.payload]);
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
