#pragma once

// A Group is a Problem that knows which buffers it reads and writes.

#include <functional>
#include <set>
#include <vector>

#include "compile/passes/recipes.hpp"
#include "ir/problem.hpp"

namespace ferry::core {

/// An operand in a numbered buffer.
struct Access {
  int buffer;
  Operand operand;
  Recipe recipe;  ///< Of the layout.

  /// If they are equal, that is assumed of all sizes.
  bool operator==(const Access& other) const {
    return buffer == other.buffer && operand.dtype == other.operand.dtype &&
           assume(are_equal, recipe, other.recipe);
  }
};

/// What a kernel is handed for an operand.
struct Binding {
  int buffer;
  int64_t offset = 0;  ///< In bytes.
};

/// A Stage whose inputs are accesses.
struct Formula {
  Shape shape;
  Recipe recipe;  ///< Of the shape.
  std::vector<Access> reads;
  Expr expr;
  bool is_invariant = false;

  /// Does it take an exponential, a sine or the like?
  bool is_transcendental() const;
};

/// The formula that reads one access.
Formula plain_formula(const Access& access);

/// The access as it is `viewed`, `spread`, `reshaped` and so on; nothing if it cannot be.
std::optional<Access> derived_access(Recipes::Kind kind, Access access, Recipe like);
/// The same for all of a formula's reads.
std::optional<Formula> derived_formula(Recipes::Kind kind, Formula formula, Recipe like);

// These three are for a graph whose sizes are fixed.

/// The same buffer under another layout.
Access relaid(Access access, const Layout& layout);
/// The formula over another shape, with each read's layout changed to suit.
Formula relaid(Formula formula, const Shape& shape,
               const std::function<Layout(const Access&)>& layout_for);
/// The index along one axis of the shape. An iota reads no memory, so it is bound to the buffer of
/// `any`, which the kernel has anyway.
Access index_along(int axis, const Shape& shape, const Access& any);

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
  Formula finish(Recipe shape, std::span<const Term> results) const;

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
  std::optional<int> factor = {};
};

struct Group {
  enum class Use : uint8_t { prologue, epilogue, write };

  FusionRoot root;
  std::vector<Formula> prologues;
  Formula epilogue;
  std::vector<Access> writes;
  /// The written buffers that are sources, and so hold an older value until this runs.
  std::set<int> overwritten = {};
  std::optional<SideGroup> side = {};
  /// For a reduction along one axis: the groups that go over the same rows again in its kernel, as
  /// those of a layer norm or a softmax do, while the rows are still on the chip. The last may
  /// be sums down the columns.
  /// For an elementwise group: those fused with it horizontally.
  std::vector<Group> fused_groups = {};
  /// It depends only on sources that seldom change, and so need not run in every call.
  bool is_invariant = false;
  /// The node that is its fusion root, or else the first that it stores.
  int node = 0;

  /// Calls `visit(access, use)` in the order of the problems' operands.
  template <class Self, class Visit>
  static void for_each_access(Self& group, const Visit& visit) {
    const auto each = [&](auto& accesses, Use use) {
      for (auto& access : accesses) visit(access, use);
    };
    for (auto& prologue : group.prologues) each(prologue.reads, Use::prologue);
    each(group.epilogue.reads, Use::epilogue);
    each(group.writes, Use::write);
    if (group.side) {
      each(group.side->epilogue.reads, Use::epilogue);
      each(group.side->writes, Use::write);
    }
    for (auto& follower : group.fused_groups) for_each_access(follower, visit);
  }

  bool is_chain() const { return std::holds_alternative<Reduction>(root) && !fused_groups.empty(); }
  std::vector<Access> reads() const;
  /// With those of the side reduction and the fused groups.
  std::vector<Access> all_writes() const;
  /// In the order of the problems' operands.
  std::vector<Binding> bindings() const;
  Problem problem() const;
  /// Its own, and then its fused groups'.
  std::vector<Problem> problems() const;
};

/// The buffers of the weights and captured tensors that the graph does not overwrite.
std::set<int> invariant_sources(const Graph& graph);

}  // namespace ferry::core
