#pragma once

// A Group is a Problem that knows which buffers it reads and writes.

#include <set>
#include <vector>

#include "ops/problem.hpp"

namespace ferry::core {

/// An operand in a numbered buffer.
struct Access {
  int buffer;
  Operand operand;
  bool operator==(const Access&) const = default;
};

/// A Stage whose inputs are accesses.
struct Formula {
  Shape shape;
  std::vector<Access> reads;
  Expr expr;
};

/// The formula that reads one access.
Formula plain_formula(const Access& access);

/// The formula seen through a view; nothing if one of its reads cannot be.
std::optional<Formula> viewed_formula(const Primitive& view, Formula formula, const Shape& shape);

/// Joins formulas of one shape into one, which reads each access once.
class FormulaBuilder {
 public:
  ExprBuilder& expr() { return expr_; }

  /// From now on, a read of `access` is this term.
  void define(const Access& access, Term value);
  /// Copies the formula, with its anchor leaves renumbered from `first_anchor`; returns its
  /// results.
  std::vector<Term> splice(const Formula& formula, int first_anchor = 0);
  Formula finish(const Shape& shape, std::span<const Term> results) const;

 private:
  Term read(const Access& access);

  ExprBuilder expr_;
  std::vector<Access> accesses_;
  std::vector<Term> values_;
};

struct Group {
  Anchor anchor;
  std::vector<Formula> loads;
  Formula store;
  std::vector<Access> writes;
  /// The written buffers that are sources, and so hold an older value until this runs.
  std::set<int> overwritten = {};

  /// Those of the loads, then those of the store.
  std::vector<Access> reads() const;
  Problem problem() const;
};

}  // namespace ferry::core
