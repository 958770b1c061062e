#include "tensor/matching/scalar.hpp"

#include "tensor/apply.hpp"

namespace ferry {

using core::ScalarOp;

std::optional<Scalar> Scalar::source() const {
  if (!expr_) {
    if (std::optional<Indexed> viewed = digits_->source_of(at_))
      return Scalar(*digits_, std::move(*viewed));
    if (at_.x.as<core::Map>() == nullptr) return std::nullopt;
    Scalar inside = *this;
    inside.expr_ = at_.x.expr();
    inside.instruction_ = inside.expr_->results[0];
    return inside;
  }
  const auto& [op, dtype, args, payload] = instruction();
  if (op == ScalarOp::input) return Scalar(*digits_, Digits::input_of(at_, payload));
  if (op == ScalarOp::cast && is_floating(dtype) && is_floating(expr_->code[args[0]].dtype))
    return argument(0);
  return std::nullopt;
}

Scalar Scalar::resolved() const {
  Scalar at = *this;
  while (std::optional<Scalar> earlier = at.source()) at = std::move(*earlier);
  return at;
}

ScalarOp Scalar::op() const { return expr_ ? instruction().op : ScalarOp::input; }

Scalar Scalar::argument(int place) const {
  Scalar one = *this;
  one.instruction_ = instruction().args[place];
  return one;
}

std::optional<double> Scalar::number() const {
  const Scalar at = resolved();
  if (at.op() != ScalarOp::constant || !is_floating(at.instruction().dtype)) return std::nullopt;
  return at.instruction().real();
}

bool Scalar::varies_along(const Index& index) const {
  if (!expr_)
    return digits_->share_any(digits_->flattened(digits_->first_source_of(at_).axes), index);
  if (op() == ScalarOp::input) return source()->varies_along(index);
  for (int place = 0; place < core::arity(op()); ++place) {
    if (argument(place).varies_along(index)) return true;
  }
  return false;
}

bool Scalar::is_same_as(const Scalar& other) const { return is_same_within(other, 6); }

bool Scalar::is_same_within(const Scalar& other, int depth) const {
  const Scalar a = resolved(), b = other.resolved();
  if (a.op() != b.op()) return false;
  if (a.op() == ScalarOp::constant) return a.instruction() == b.instruction();
  if (a.instruction_ == b.instruction_ && are_same(a.at_.x, b.at_.x))
    return digits_->flattened(a.at_.axes) == digits_->flattened(b.at_.axes);
  if (!a.expr_ || depth == 0 || a.instruction().dtype != b.instruction().dtype) return false;
  for (int place = 0; place < core::arity(a.op()); ++place) {
    if (!a.argument(place).is_same_within(b.argument(place), depth - 1)) return false;
  }
  return true;
}

Tensor Scalar::arranged(const Indices& wanted) const {
  if (!expr_) return digits_->arranged(digits_->first_source_of(at_), wanted);
  if (op() == ScalarOp::input) return source()->arranged(wanted);
  core::ExprBuilder builder;
  std::vector<core::Term> terms;
  for (const core::Instruction& one : expr_->code) terms.push_back(builder.copy(one, terms));
  core::Expr part = builder.finish(terms[instruction_]);
  std::vector<Tensor> inputs;
  for (const int place : core::drop_unused_inputs(part))
    inputs.push_back(Scalar(*digits_, Digits::input_of(at_, place)).arranged(wanted));
  // A Map needs an input to tell it its device.
  if (inputs.empty()) {
    core::Backend& device = *Internals::data(at_.x.tensor()).device;
    inputs.push_back(constant(device, core::repeated(std::ssize(wanted), 1), 0, DType::f32));
  }
  return ferry::apply(core::Map{std::make_shared<core::Expr>(std::move(part))},
                      std::span<const Tensor>(inputs));
}

}  // namespace ferry
