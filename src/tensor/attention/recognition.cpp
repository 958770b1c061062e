#include "tensor/attention/recognition.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/format.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/views.hpp"
#include "platform/environment.hpp"
#include "tensor/apply.hpp"
#include "tensor/attention/attention.hpp"
#include "tensor/attention/pattern.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/diagnostics/layer_scope.hpp"
#include "tensor/jit/trace.hpp"

namespace ferry {
namespace {

using Op = core::ScalarOp;
using Step = AttentionPattern::Step;

/// One try at making an attention of a product, whose left factor may be the weights.
class Rewrite {
 public:
  /// If `are_transposed`, the two are the right factor and the left.
  Rewrite(const Traced& weights, const Traced& values, bool are_transposed)
      : weights_{weights, digits_.add(weights.shape())}, values_{values, weights_.axes} {
    const int rows = weights.shape().rank() - 2, columns = rows + 1;
    queries_ = weights_.axes[are_transposed ? columns : rows];
    keys_ = weights_.axes[are_transposed ? rows : columns];
    outputs_ = digits_.add(values.shape()[are_transposed ? rows : columns]);
    values_.axes[rows] = are_transposed ? outputs_ : keys_;
    values_.axes[columns] = are_transposed ? keys_ : outputs_;
  }

  /// [batch..., queries, features]. It holds nothing if there is an obstacle.
  Tensor result() {
    if (keys_.empty()) return {};
    AttentionPattern pattern(digits_, keys_);
    if (!pattern.matches(Scalar(digits_, weights_))) return refuse(pattern.obstacle());
    if (!take_factors(pattern)) return {};
    call_.void_rows = pattern.void_rows;
    for (const Step& step : pattern.on_scores) {
      if (!apply_to_scores(step)) return {};
    }
    for (const Step& step : pattern.on_weights) apply_to_weights(step);
    if (call_.gain.has_value() && Tape::any_follows(call_.gain))
      return refuse("its weights are multiplied by something that needs a gradient");
    if (!runs_whole(call_)) {
      return refuse(fmt::format("{} has no kernel for {} heads of {} and {} features",
                                call_.q.device().name(), call_.q.dtype(), call_.q.size(-1),
                                call_.v.size(-1)));
    }
    const Shape batch = core::subshape(weights_.x.shape(), 0, weights_.x.shape().rank() - 2);
    return reshaped_as_written(
        attention(call_), core::joined(batch, {digits_.size(queries_), digits_.size(outputs_)}));
  }

  const std::string& obstacle() const { return obstacle_; }

 private:
  Tensor refuse(std::string obstacle) {
    obstacle_ = std::move(obstacle);
    return {};
  }
  bool fail(std::string obstacle) { return refuse(std::move(obstacle)).has_value(); }

  /// The earliest tensor of the dtype that a factor is a view, a cast or a multiple of. Any number
  /// goes into the scale. Heads that were repeated are so found as they were before.
  std::optional<Indexed> origin_of(const Indexed& factor, DType dtype, bool may_be_scaled) {
    std::optional<Indexed> found, unrepeated;
    double scale = 1, scale_of_unrepeated = 1;
    for (std::optional<Scalar> at = Scalar(digits_, factor); at;) {
      if (at->whole() != nullptr && at->whole()->x.operand().dtype == dtype) {
        found = *at->whole();
        call_.scale *= std::exchange(scale, 1);
        unrepeated.reset();
      } else if (at->whole() != nullptr && found && !at->number() &&
                 at->whole()->x.operand().dtype == DType::f32 &&
                 at->whole()->x.shape().elements() <
                     (unrepeated ? unrepeated : found)->x.shape().elements()) {
        unrepeated = *at->whole();
        scale_of_unrepeated = scale;
      }
      if (std::optional<Scalar> source = at->source()) {
        at = std::move(source);
        continue;
      }
      if (!may_be_scaled || (at->op() != Op::multiply && at->op() != Op::divide)) break;
      const int side = at->op() == Op::multiply && at->argument(0).number() ? 0 : 1;
      const std::optional<double> number = at->argument(side).number();
      if (!number) break;
      scale *= at->op() == Op::multiply ? *number : 1 / *number;
      at = at->argument(1 - side);
    }
    if (!unrepeated) return found;
    // They were repeated before they were rounded.
    const Tensor rounded = (unrepeated->x.tensor() * scale_of_unrepeated).to(dtype);
    return Indexed{Traced::joining(rounded), unrepeated->axes};
  }

  bool take_factors(const AttentionPattern& pattern) {
    const DType first = pattern.factors[0].x.operand().dtype, second = values_.x.operand().dtype;
    const DType dtype = size_of(first) < size_of(second) ? first : second;
    const std::optional<Indexed> q = origin_of(pattern.factors[0], dtype, true),
                                 k = origin_of(pattern.factors[1], dtype, true),
                                 v = origin_of(values_, dtype, false);
    if (!q || !k || !v)
      return fail(fmt::format("one product is of {} and the other of {}", first, second));
    if (digits_.share_any(digits_.flattened(k->axes), queries_))
      return fail("the keys differ from query to query");
    for (const auto* steps : {&pattern.on_scores, &pattern.on_weights}) {
      for (const Step& step : *steps) {
        if (step.other) step.other->split_digits();
        if (step.condition) step.condition->split_digits();
      }
    }
    for (const int digit : digits_.flattened({weights_.axes.begin(), weights_.axes.end() - 2}))
      batch_.push_back({digit});
    const auto count = [&](const Index& index) { return digits_.finest(index).size(); };
    std::array counts = {count(queries_), count(keys_),
                         std::max(count(pattern.features), count(outputs_))};
    std::ranges::sort(counts);
    if (batch_.size() > core::Attention::most_batch_axes ||
        batch_.size() + counts[1] + counts[2] > Shape::max_rank) {
      return fail("its heads are spread over too many axes");
    }
    const auto matrices = [&](const Indexed& x, const Index& rows, const Index& columns,
                              bool is_shared) {
      const Tensor own = digits_.arranged(x, axes(rows, columns));
      Shape shape = core::subshape(own.shape(), 0, own.rank() - 2);
      for (int axis = 0; axis < shape.rank() && !is_shared; ++axis)
        shape[axis] = digits_.size(batch_[axis]);
      return broadcast_to(own, core::joined(shape, {digits_.size(rows), digits_.size(columns)}));
    };
    call_.q = matrices(*q, queries_, pattern.features, false);
    call_.k = matrices(*k, keys_, pattern.features, true);
    call_.v = matrices(*v, keys_, outputs_, true);
    return true;
  }

  Indices axes(const Index& rows, const Index& columns) const {
    Indices all = batch_;
    all.insert(all.end(), {rows, columns});
    return all;
  }

  Tensor over_scores(const Scalar& value) const { return value.arranged(axes(queries_, keys_)); }
  Tensor reals(const Scalar& value) const { return over_scores(value).to(DType::f32); }
  Tensor or_number(const Tensor& x, double number) const {
    return x.has_value() ? x : constant(*Internals::data(call_.q).device, {}, number, DType::f32);
  }
  Tensor condition_of(const Step& step) const {
    const Tensor condition = over_scores(*step.condition);
    return step.wanted ? condition : !condition;
  }
  bool is_only_scaled() const {
    return call_.cap == 0 && !call_.mask.has_value() && !call_.bias.has_value();
  }

  bool apply_to_scores(const Step& step) {
    const std::optional<double> number = step.other ? step.other->number() : std::nullopt;
    switch (step.op) {
      case Op::negate: return multiply_scores(-1);
      case Op::multiply:
      case Op::divide:
        if (number) return multiply_scores(step.op == Op::multiply ? *number : 1 / *number);
        return multiply_queries(step);
      case Op::tanh:
        if (!is_only_scaled()) return fail("`tanh` is applied after a mask or a bias");
        call_.cap = 1;
        return true;
      case Op::maximum:
        // Beside such a number any product is rounded away.
        if (!(number.value_or(0) < -1e30) || (call_.mask.has_value() && !call_.mask_keeps_bias))
          return fail("the scores are clamped");
        if (call_.bias.has_value()) call_.bias = maximum(call_.bias, *number);
        return true;
      case Op::select: fill_scores(step); return true;
      default: {
        const Tensor term = step.op == Op::add ? reals(*step.other) : -reals(*step.other);
        call_.bias = call_.bias.has_value() ? call_.bias + term : term;
        return true;
      }
    }
  }

  bool multiply_scores(double factor) {
    if (!(factor > 0) && !is_only_scaled())
      return fail("a mask or a bias is multiplied by 0 or less");
    (call_.cap != 0 ? call_.cap : call_.scale) *= factor;
    if (call_.bias.has_value()) call_.bias *= factor;
    return true;
  }

  /// As by a temperature for each head.
  bool multiply_queries(const Step& step) {
    if (!is_only_scaled() || step.other->varies_along(keys_))
      return fail(
          "the scores are multiplied by a tensor that varies with the key, or after a mask");
    const Tensor wide = call_.q.to(DType::f32), by = reals(*step.other);
    call_.q = (step.op == Op::multiply ? wide * by : wide / by).to(call_.q.dtype());
    return true;
  }

  void fill_scores(const Step& step) {
    const Tensor keeps = condition_of(step);
    if (call_.mask_keeps_bias || step.other->number() != -INFINITY) {
      Tensor bias = or_number(call_.bias, 0);
      if (call_.mask.has_value() && !call_.mask_keeps_bias)
        bias = where(call_.mask, bias, -INFINITY);
      call_.bias = where(keeps, bias, reals(*step.other));
      call_.mask_keeps_bias = true;
    }
    call_.mask = call_.mask.has_value() ? call_.mask & keeps : keeps;
  }

  void apply_to_weights(const Step& step) {
    const Tensor gain = or_number(call_.gain, 1);
    if (step.op == Op::select) {
      call_.gain = where(condition_of(step), gain, 0);
    } else {
      call_.gain = step.op == Op::multiply ? gain * reals(*step.other) : gain / reals(*step.other);
    }
  }

  Digits digits_;
  Indexed weights_, values_;
  Index queries_, keys_, outputs_;
  Indices batch_;  ///< A digit for each axis.
  AttentionCall call_;
  std::string obstacle_;
};

/// Is there a sum of exponentials close behind it, and a product behind that? `stage` counts those
/// three, and `budget` the nodes that are looked at.
bool is_softmax_of_product(const Traced& given, int stage, int depth, int& budget) {
  const Traced x = given.seen_through();
  const core::Primitive* primitive = x.primitive();
  if (primitive == nullptr || depth == 0 || --budget < 0 || (stage == 0 && !x.follows_a_sum()))
    return false;
  if (x.as<core::Matmul>() != nullptr) return stage == 2;
  if (x.as<core::Reduce>() != nullptr && stage++ > 0) return false;
  const auto* map = x.as<core::Map>();
  if (map != nullptr && stage == 1 &&
      std::ranges::count(map->expr->code, Op::exp, &core::Instruction::op) > 0)
    stage = 2;
  for (size_t place = 0; place < x.inputs(); ++place) {
    if (is_softmax_of_product(x.input(place), stage, depth - 1, budget)) return true;
  }
  return false;
}

void report(const Traced& weights, const std::string& obstacle) {
  int budget = 2000;
  // A trace that follows an earlier one would say it all again.
  if (obstacle.empty() || Trace::current()->recorder().follows() || !core::logs("compile") ||
      !is_softmax_of_product(weights, 0, 32, budget)) {
    return;
  }
  const std::string layer = LayerScope::label();
  core::log_line("compile", fmt::format("a softmax of {} between two products{} is not taken as "
                                        "attention, since {}",
                                        weights.shape(), layer.empty() ? "" : ", in " + layer + ",",
                                        obstacle));
}

}  // namespace

Tensor recognised_attention(const Tensor& left, const Tensor& right) {
  for (const bool are_transposed : {false, true}) {
    const std::optional<Traced> weights = Traced::of(are_transposed ? right : left);
    const Tensor& other = are_transposed ? left : right;
    if (!weights || !weights->follows_a_sum() || other.elements() == 0) continue;
    Rewrite rewrite(*weights, Traced::joining(other), are_transposed);
    const Tensor result = rewrite.result();
    if (result.has_value()) return are_transposed ? swap_axes(result, -1, -2) : result;
    report(*weights, rewrite.obstacle());
  }
  return {};
}

}  // namespace ferry
