#pragma once

#include "tensor/matching/digits.hpp"

namespace ferry {

/// One element of a traced tensor, or a value that a Map works out on the way to one. Patterns are
/// matched among these, so it makes no difference where one Map ends and the next begins.
class Scalar {
 public:
  Scalar(Digits& digits, Indexed whole) : digits_(&digits), at_(std::move(whole)) {}

  /// One step back through a view, a copy, the edge of a Map or a cast between floats.
  std::optional<Scalar> source() const;
  /// As many such steps as there are.
  Scalar resolved() const;

  // These are for one that is resolved.

  /// `input` for an element of a tensor that no Map made.
  core::ScalarOp op() const;
  Scalar argument(int place) const;

  /// Null if it is inside a Map.
  const Indexed* whole() const { return expr_ ? nullptr : &at_; }
  std::optional<double> number() const;
  bool varies_along(const Index& index) const;
  bool is_same_as(const Scalar& other) const;

  /// Splits now whichever digits `arranged` would.
  void split_digits() const { varies_along({}); }
  /// Its values, as `Digits::arranged` gives them.
  Tensor arranged(const Indices& wanted) const;

 private:
  const core::Instruction& instruction() const { return expr_->code[instruction_]; }
  bool is_same_within(const Scalar& other, int depth) const;

  Digits* digits_;
  Indexed at_;
  std::shared_ptr<const core::Expr> expr_;  ///< Of the Map that made that, if it is inside.
  int instruction_ = 0;
};

}  // namespace ferry
