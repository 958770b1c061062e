#pragma once

// A Group is a Problem that knows which buffers it reads and writes.

#include <set>
#include <vector>

#include "ir/problem.hpp"

namespace ferry::core {

/// An operand in a numbered buffer.
struct Access {
  int buffer;
  Operand operand;
  bool operator==(const Access&) const = default;
};

/// What a kernel is handed for an operand.
struct Binding {
  int buffer;
  int64_t offset = 0;  ///< In bytes.
};

/// A Stage whose inputs are accesses.
struct Formula {
  Shape shape;
  std::vector<Access> reads;
  Expr expr;
  bool is_invariant = false;
};

/// The formula that reads one access.
Formula plain_formula(const Access& access);

/// The formula seen through a view; nothing if one of its reads cannot be.
std::optional<Formula> viewed_formula(const Primitive& view, Formula formula, const Shape& shape);

/// Joins formulas of one shape into one, which reads each access once.
class FormulaBuilder {
 public:
  ExprBuilder& expr() { return expr_; }

  Term read(const Access& access);
  /// From now on, a read of `access` is this term.
  void define(const Access& access, Term value);
  /// Copies the formula, with its root leaves renumbered from `first_root`; returns its
  /// results.
  std::vector<Term> splice(const Formula& formula, int first_root = 0);
  Formula finish(const Shape& shape, std::span<const Term> results) const;

 private:
  ExprBuilder expr_;
  std::vector<Access> accesses_;
  std::vector<Term> values_;
};

/// A SideReduction whose operands are accesses.
struct SideGroup {
  Expr elements;
  Reduction reduction;
  Formula epilogue;
  std::vector<Access> writes;
};

struct Group {
  FusionRoot root;
  std::vector<Formula> prologues;
  Formula epilogue;
  std::vector<Access> writes;
  /// The written buffers that are sources, and so hold an older value until this runs.
  std::set<int> overwritten = {};
  std::optional<SideGroup> side = {};
  /// For a reduction along one axis: the groups that go over the same rows again in its kernel, as
  /// those of a layer norm or a softmax do, while the rows are still in the cache.
  /// For an elementwise group: those fused with it horizontally.
  std::vector<Group> fused_groups = {};
  /// It depends only on sources that seldom change, and so need not run in every call.
  bool is_invariant = false;

  std::vector<Access> reads() const;
  /// With those of the side reduction and the fused groups.
  std::vector<Access> all_writes() const;
  /// In the order of the problems' operands.
  std::vector<Binding> bindings() const;
  Problem problem() const;
  /// Its own, and then its fused groups'.
  std::vector<Problem> problems() const;
};

}  // namespace ferry::core
