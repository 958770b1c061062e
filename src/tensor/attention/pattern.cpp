#include "tensor/attention/pattern.hpp"

#include <cmath>

#include "base/format.hpp"
#include "ir/printing.hpp"

namespace ferry {
namespace {

using Op = core::ScalarOp;
using VoidRows = core::Attention::VoidRows;

/// How many operations are followed back, on each side of the softmax.
constexpr int most_steps = 10;

/// The value that a condition compares with this number for equality.
std::optional<Scalar> compared_with(const Scalar& given, double number) {
  const Scalar condition = given.resolved();
  if (condition.op() != Op::equal || condition.argument(1).number() != number) return std::nullopt;
  return condition.argument(0);
}

bool asks_if_nan(const Scalar& given, const Scalar& value) {
  const Scalar condition = given.resolved();
  return condition.op() == Op::not_equal && condition.argument(0).is_same_as(value) &&
         condition.argument(1).is_same_as(value);
}

}  // namespace

bool AttentionPattern::matches(const Scalar& weight) { return match_weight(weight, most_steps); }

bool AttentionPattern::refuse(std::string obstacle, int nearness) {
  if (nearness > nearness_) {
    obstacle_ = std::move(obstacle);
    nearness_ = nearness;
  }
  return false;
}

bool AttentionPattern::refuse_at(const Scalar& value, bool is_before_softmax) {
  const char* where = is_before_softmax ? "before" : "after";
  const int nearness = is_before_softmax ? 2 : 0;
  if (nearness <= nearness_) return false;
  const Indexed* whole = value.whole();
  if (whole == nullptr)
    return refuse(fmt::format("`{}` is applied {} the softmax", name_of(value.op()), where),
                  nearness);
  if (const core::Primitive* primitive = whole->x.primitive())
    return refuse(fmt::format("a {} lies {} the softmax", describe(*primitive), where), nearness);
  return refuse(fmt::format("a gradient is stopped or replaced {} the softmax", where), nearness);
}

bool AttentionPattern::match_weight(const Scalar& given, int depth) {
  const Scalar value = given.resolved();
  const Op op = depth > 0 ? value.op() : Op::input;
  if (op == Op::select) return match_kept_weight(value, depth);
  if (op != Op::multiply && op != Op::divide) return refuse_at(value, false);
  if (op == Op::divide && match_softmax(value.argument(0), value.argument(1))) return true;
  for (int side = 0; side < (op == Op::multiply ? 2 : 1); ++side) {
    const Scalar own = value.argument(side), other = value.argument(1 - side),
                 inverse = other.resolved();
    if (op == Op::multiply && inverse.op() == Op::divide && inverse.argument(0).number() == 1 &&
        match_softmax(own, inverse.argument(1))) {
      return true;
    }
    if (!match_weight(own, depth - 1)) continue;
    on_weights.push_back({op, other});
    return true;
  }
  return false;
}

bool AttentionPattern::match_kept_weight(const Scalar& choice, int depth) {
  const bool wanted = choice.argument(2).number() == 0;
  if (!wanted && choice.argument(1).number() != 0) return refuse_at(choice, false);
  const Scalar kept = choice.argument(wanted ? 1 : 2);
  if (!match_weight(kept, depth - 1)) return false;
  if (!wanted && asks_if_nan(choice.argument(0), kept)) {
    void_rows = VoidRows::zeros_even_for_nan;
  } else {
    // This is also how the NaN of a query without keys is got rid of.
    if (void_rows == VoidRows::nan) void_rows = VoidRows::zeros;
    on_weights.push_back({Op::select, {}, choice.argument(0), wanted});
  }
  return true;
}

bool AttentionPattern::match_softmax(const Scalar& numerator, const Scalar& denominator) {
  const Scalar power = numerator.resolved();
  if (power.op() != Op::exp) return false;
  Scalar total = denominator.resolved();
  const std::optional<Scalar> guarded =
      total.op() == Op::select ? compared_with(total.argument(0), 0) : std::nullopt;
  const bool is_guarded =
      guarded && guarded->is_same_as(total.argument(2)) && total.argument(1).number() == 1;
  if (is_guarded) total = total.argument(2).resolved();

  const auto* sum = total.whole() != nullptr ? total.whole()->x.as<core::Reduce>() : nullptr;
  if (sum == nullptr || sum->reducer != core::Reducer::sum)
    return refuse("its exponentials are divided by something other than their sum", 1);
  Indexed summed = {total.whole()->x.input(0), total.whole()->axes};
  const std::optional<Indices> along =
      digits_.regrouped({keys_}, core::picked(summed.x.shape(), sum->axes));
  for (int i = 0; along && i < sum->axes.rank(); ++i) summed.axes[sum->axes[i]] = (*along)[i];
  if (!along || total.varies_along(keys_) || !Scalar(digits_, summed).is_same_as(power))
    return refuse("it is not along the axis that the second product sums over", 1);
  if (!match_score(power.argument(0), most_steps, true)) return false;
  if (is_guarded) void_rows = VoidRows::zeros;
  return true;
}

bool AttentionPattern::match_score(const Scalar& given, int depth, bool may_be_shifted) {
  const Scalar value = given.resolved();
  const Op op = depth > 0 ? value.op() : Op::input;
  // Scaling and adding leave a shift a shift.
  const auto follows = [&](int side) {
    return match_score(value.argument(side), depth - 1,
                       may_be_shifted && op != Op::tanh && op != Op::maximum);
  };
  switch (op) {
    case Op::select: return match_chosen_score(value, depth, may_be_shifted);
    case Op::negate:
    case Op::tanh:
      if (!follows(0)) return false;
      on_scores.push_back({op});
      return true;
    case Op::divide:
      if (!follows(0)) return false;
      on_scores.push_back({op, value.argument(1)});
      return true;
    case Op::subtract:
      if (follows(0)) {
        // Whatever is taken from a whole row, as its maximum is, cancels in the softmax.
        if (!may_be_shifted || value.argument(1).varies_along(keys_))
          on_scores.push_back({op, value.argument(1)});
        return true;
      }
      if (!follows(1)) return false;
      on_scores.insert(on_scores.end(), {{Op::negate}, {Op::add, value.argument(0)}});
      return true;
    case Op::add:
    case Op::multiply:
    case Op::maximum:
      for (const int side : {0, 1}) {
        if (value.argument(side).number() || !follows(side)) continue;
        on_scores.push_back({op, value.argument(1 - side)});
        return true;
      }
      return false;
    default: break;
  }
  const Indexed* whole = value.whole();
  if (whole == nullptr || whole->x.as<core::Matmul>() == nullptr) return refuse_at(value, true);
  return match_product(*whole);
}

bool AttentionPattern::match_chosen_score(const Scalar& choice, int depth, bool may_be_shifted) {
  // The kernels treat infinities as `softmax` does with these two.
  const std::optional<double> instead = choice.argument(1).number();
  const bool is_for_infinity =
      instead && (std::isnan(*instead) ? compared_with(choice.argument(0), -INFINITY)
                  : *instead == 0      ? compared_with(choice.argument(0), INFINITY)
                                       : std::nullopt);
  if (is_for_infinity && depth >= most_steps - 1)
    return match_score(choice.argument(2), depth - 1, may_be_shifted);
  for (const int side : {1, 2}) {
    if (choice.argument(side).number() || !match_score(choice.argument(side), depth - 1, false))
      continue;
    on_scores.push_back({Op::select, choice.argument(3 - side), choice.argument(0), side == 1});
    return true;
  }
  return false;
}

bool AttentionPattern::match_product(const Indexed& product) {
  const size_t rows = product.axes.size() - 2, columns = rows + 1;
  const Index depth = digits_.add(product.x.input(0).shape()[static_cast<int>(columns)]);
  Indexed left = {product.x.input(0), product.axes}, right = {product.x.input(1), product.axes};
  left.axes[columns] = right.axes[rows] = depth;
  const auto has_keys = [&](const Indexed& x) {
    return digits_.share_any(digits_.flattened(x.axes), keys_);
  };
  if (has_keys(left) == has_keys(right))
    return refuse("the keys are not the rows or the columns of the first product", 3);
  if (has_keys(left)) std::swap(left, right);
  factors = {left, right};
  features = depth;
  return true;
}

}  // namespace ferry
