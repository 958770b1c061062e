#pragma once

// Scalar expressions: what a kernel computes for one element.
//
// Arithmetic is done in the dtype's `compute_type`, and f16 and bf16 values are rounded only by a
// cast or a store. So whoever joins two operations into one expression puts `as_stored` between
// them. Integers wrap. A boolean is 0 or 1.

#include <array>
#include <map>
#include <span>
#include <vector>

#include "base/dtypes.hpp"
#include "base/key.hpp"

namespace ferry::core {

enum class ScalarOp : uint8_t {
  // Leaves, which take no arguments.
  input,     ///< The stage's input number `payload`.
  root,      ///< The fusion root's result number `payload`.
  constant,  ///< `payload` holds the integer, or the bits of a double.
  // One argument.
  cast,  ///< To a boolean: x != 0. From a float to an integer: towards zero, saturating at the
         ///< limits of the integer's compute type, NaN giving 0; then wrapped like any integer.
  negate,
  abs,
  floor,  ///< This one and the rest of the group are for floats only.
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  tanh,
  sigmoid,
  erf,
  sin,
  cos,
  // Two arguments of one dtype.
  add,
  subtract,
  multiply,
  divide,   ///< Floats only.
  power,    ///< Floats only; the special cases are std::pow's.
  maximum,  ///< NaN if either is.
  minimum,
  bit_and,  ///< This one and the next three are for integers and booleans.
  bit_or,
  bit_xor,
  shift_right,  ///< Shifts zeros in; for i32 and i64, by less than their width.
  less,         ///< Comparisons give a boolean.
  less_equal,
  equal,
  not_equal,
  // A boolean, then the two choices.
  select,
};

constexpr int arity(ScalarOp op) {
  if (op < ScalarOp::cast) return 0;
  if (op < ScalarOp::add) return 1;
  return op < ScalarOp::select ? 2 : 3;
}

constexpr bool is_comparison(ScalarOp op) { return op >= ScalarOp::less && op < ScalarOp::select; }

/// f64, f32, i64 or i32: what a kernel holds values of this dtype in.
constexpr DType compute_type(DType dtype) {
  if (size_of(dtype) == 8) return dtype;
  return is_floating(dtype) ? DType::f32 : DType::i32;
}

/// The nearest number that a floating dtype holds.
double rounded_to(DType dtype, double value);

/// Is the integer within the dtype's range?
constexpr bool holds(DType dtype, int64_t value) {
  if (is_floating(dtype)) return true;
  // A boolean holds what its byte does.
  const IntegerRange range = range_of(dtype == DType::boolean ? DType::u8 : dtype);
  return value >= range.lowest && value <= range.highest;
}

struct Instruction {
  ScalarOp op;
  DType dtype;                   ///< Of the result.
  std::array<int, 3> args = {};  ///< Earlier instructions.
  int64_t payload = 0;

  /// A floating constant's value.
  double real() const;
  bool operator==(const Instruction&) const = default;
  bool operator<(const Instruction& other) const;
};

struct Expr {
  std::vector<Instruction> code;
  std::vector<int> results;

  DType dtype(int result = 0) const { return code[results[result]].dtype; }
  /// Is the only result one of the leaves of this kind, unchanged?
  bool is_just(ScalarOp leaf) const {
    return code.size() == 1 && results.size() == 1 && code[0].op == leaf;
  }
  bool operator==(const Expr&) const = default;
};

/// Are the two equal, but perhaps for the values of their constants?
bool are_alike(const Expr& a, const Expr& b);

void append(Key& key, const Expr& expr);

/// The expression whose result is leaf 0 of the given kind.
Expr leaf_expr(ScalarOp leaf, DType dtype);

class ExprBuilder;

/// A value in an expression that is being built.
struct Term {
  ExprBuilder* builder = nullptr;
  int index = 0;

  DType dtype() const;
};

/// Builds an Expr, giving repeated subexpressions one instruction.
class ExprBuilder {
 public:
  ExprBuilder() { code_.reserve(8); }

  Term input(int slot, DType dtype) { return add({ScalarOp::input, dtype, {}, slot}); }
  Term root(int slot, DType dtype) { return add({ScalarOp::root, dtype, {}, slot}); }
  Term real(double value, DType dtype);
  Term integer(int64_t value, DType dtype);
  Term cast(Term value, DType dtype);
  Term apply(ScalarOp op, Term a, Term b = {}, Term c = {});
  /// The value as it would be read back from memory, which rounds an f16 or bf16 one.
  Term as_stored(Term value);

  /// Copies an instruction of another expression, whose earlier ones became `terms`.
  Term copy(Instruction instruction, std::span<const Term> terms);
  /// Copies a whole expression with these terms for its inputs, and for its root leaves if any
  /// are given. Returns its results.
  std::vector<Term> splice(const Expr& expr, std::span<const Term> inputs,
                           std::span<const Term> roots = {});

  /// The expression for these results, without what they do not need.
  Expr finish(std::span<const Term> results) const;
  Expr finish(Term result) const { return finish({&result, 1}); }

 private:
  friend Term;
  Term add(const Instruction& instruction);
  bool needs_rounding(const Instruction& instruction) const;

  std::vector<Instruction> code_;
  std::vector<bool> needs_rounding_;  ///< For each instruction: can it lie between two halves?
  std::map<Instruction, int> known_;
};

/// Renumbers the inputs that `expr` reads from 0 up, and returns their former numbers.
std::vector<int> drop_unused_inputs(Expr& expr);

}  // namespace ferry::core
