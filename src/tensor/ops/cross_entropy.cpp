#include "tensor/ops/cross_entropy.hpp"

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

/// Equal infinities are 0 apart, as `softmax` has it.
Tensor weight_of(In x, In top) { return exp(where(x == INFINITY, 0, x - top)); }

/// The label's own weight is kept apart from the others'. For a confident prediction they are all
/// there is to the loss and to the label's gradient, and would be lost in adding the two.
struct Rows {
  Rows(In logits, In labels, int axis) {
    static const Pointwise own([](In x, In is_label) { return where(is_label, x, -INFINITY); });
    static const Pointwise other([](In x, In top, In is_label) { return where(is_label, 0, weight_of(x, top)); });
    const ReduceOptions along = {.axis = axis, .keep_axes = true};
    const Tensor x = logits.to(core::compute_type(logits.dtype())), is_label = marks(x, labels, axis);
    top = max(stop_gradient(x), along);
    of_label = max(own(x, is_label), along);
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
    return ferry::apply(core::Map{interned_map(build, compared).expr, core::memory_order(layout_of(x))},
                        {iota(*Internals::data(x).device, core::row_major_layout(shape)), labels});
  }

  Tensor losses() const {
    static const Pointwise loss([](In top, In of_label, In rest) {
      const Tensor below = where(of_label == INFINITY, 0, top - of_label);
      return below + log1p(rest + expm1(-below));
    });
    return loss(top, of_label, rest);
  }

  Tensor top, of_label, rest;
};

/// A row of -infinity has a loss of NaN but passes no gradient back, as in `log_softmax`.
Tensor gradient_of(In logits, In labels, int axis, In counts, const Rows& rows, In g) {
  static const Pointwise share([](In g, In top, In of_label, In rest) {
    return g / (rest + weight_of(of_label, top));
  });
  static const Pointwise slope([](In x, In top, In rest, In is_label) {
    return where(is_label, -rest, weight_of(x, top));
  });
  const Tensor x = logits.to(rows.top.dtype());
  const Tensor has_top = rows.top != -INFINITY, passes = counts.has_value() ? counts & has_top : has_top;
  const Tensor slopes = slope(x, rows.top, rows.rest, Rows::marks(x, labels, axis));
  return where(passes, slopes * share(g, rows.top, rows.of_label, rows.rest), 0).to(logits.dtype());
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
    for (Tensor* held : {&rows->top, &rows->of_label, &rows->rest}) *held = Recomputation::saved(*held);
    return [x = Recomputation::saved(logits), labels, axis, counts, known = *rows](const Tensor& g) {
      // An outer tape has to see how the sums follow from the logits.
      return gradient_of(x, labels, axis, counts, Tape::any_is_active() ? Rows(x, labels, axis) : known, g);
    };
  });
  return losses;
}

}  // namespace ferry
