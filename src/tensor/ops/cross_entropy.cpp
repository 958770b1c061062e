#include "tensor/ops/cross_entropy.hpp"

#include <cfloat>
#include <cmath>

#include "ferry/elementwise.hpp"
#include "ferry/gradient.hpp"
#include "ferry/reductions.hpp"
#include "ir/expr.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/recomputation.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/interning.hpp"

namespace ferry {
namespace {

using In = const Tensor&;

/// So that equal infinities are 0 apart, as `softmax` has them.
Tensor bounded(In x) { return minimum(x, x.dtype() == DType::f64 ? DBL_MAX : FLT_MAX); }

/// The label's own weight is kept apart from the others'. For a confident prediction they are all
/// there is to the loss and to the label's gradient, and would be lost in adding the two.
struct Rows {
  Rows(In logits, In labels, int axis) {
    static const Pointwise own(
        [](In x, In top, In is_label) { return where(is_label, bounded(x) - top, 0); });
    static const Pointwise other(
        [](In x, In top, In is_label) { return where(is_label, 0, exp(bounded(x) - top)); });
    const ReduceOptions along = {.axis = axis, .keep_axes = true};
    const Tensor x = logits.to(core::compute_type(logits.dtype())),
                 is_label = marks(x, labels, axis);
    top = bounded(max(stop_gradient(x), along));
    of_label = sum(own(x, top, is_label), along);
    rest = sum(other(x, top, is_label), along);
  }

  static Tensor marks(In x, In labels, int axis) {
    Shape shape = core::repeated(x.rank(), 1);
    shape[axis] = x.size(axis);
    const DType compared = x.size(axis) <= INT32_MAX ? DType::i32 : DType::i64;
    const auto build = [&](core::ExprBuilder& b) {
      return b.apply(core::ScalarOp::equal, b.cast(b.input(0, DType::i64), compared),
                     b.cast(b.input(1, DType::i64), compared));
    };
    return ferry::apply(
        core::Map{interned_map(build, compared).expr, core::memory_order(layout_of(x))},
        {iota(*Internals::data(x).device, core::row_major_layout(shape)), labels});
  }

  Tensor losses() const {
    static const Pointwise loss(
        [](In of_label, In rest) { return log1p(rest + expm1(of_label)) - of_label; });
    return loss(of_label, rest);
  }

  Tensor top;
  Tensor of_label;  ///< Its logit less the top.
  Tensor rest;      ///< The sum of the other weights.
};

/// A row of -infinity has a loss of NaN but passes no gradient back, as in `log_softmax`.
Tensor gradient_of(In logits, In labels, int axis, In counts, const Rows& rows, In g) {
  static const Pointwise slope([](In x, In top, In rest, In is_label) {
    return where(is_label, -rest, exp(bounded(x) - top));
  });
  const Tensor x = logits.to(rows.top.dtype());
  const Tensor has_top = rows.top != -INFINITY,
               passes = counts.has_value() ? counts & has_top : has_top;
  const Tensor slopes = slope(x, rows.top, rows.rest, Rows::marks(x, labels, axis));
  return where(passes, slopes * (g / (rows.rest + exp(rows.of_label))), 0).to(logits.dtype());
}

}  // namespace

Tensor label_entropies(const Tensor& logits, const Tensor& labels, int axis, const Tensor& counts) {
  std::optional<Rows> rows;
  Tensor losses;
  {
    const Tape::Pause unrecorded;
    losses = rows.emplace(logits, labels, axis).losses();
    if (counts.has_value()) losses = where(counts, losses, 0);
  }
  Tape::record({&logits, 1}, losses, [&](size_t) -> Pullback {
    for (Tensor* held : {&rows->top, &rows->of_label, &rows->rest})
      *held = Recomputation::saved(*held);
    return
        [x = Recomputation::saved(logits), labels, axis, counts, known = *rows](const Tensor& g) {
          // An outer tape has to see how the sums follow from the logits.
          return gradient_of(x, labels, axis, counts,
                             Tape::any_is_active() ? Rows(x, labels, axis) : known, g);
        };
  });
  return losses;
}

}  // namespace ferry
