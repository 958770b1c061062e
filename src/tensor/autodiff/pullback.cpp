#include "tensor/autodiff/pullback.hpp"

#include <algorithm>

#include "ferry/autocast.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "ir/derivative.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/recomputation.hpp"
#include "tensor/interning.hpp"
#include "tensor/ops/along_axis.hpp"
#include "tensor/ops/products.hpp"

namespace ferry {
namespace {

using namespace core;

/// The gradient goes to the element that `finder` picks.
Tensor to_chosen(const Tensor& gradient, const Tensor& x, const AxisList& axes, Reducer finder) {
  Shape reduced = repeated(x.rank(), 1);
  for (const int64_t axis : axes) reduced[axis] = x.size(axis);
  const int64_t count = reduced.elements();
  // The positions are kept until the backward pass, so they are as narrow as they can be.
  const DType compared = count <= INT32_MAX ? DType::i32 : DType::i64;
  const DType kept = count <= 256 ? DType::u8 : compared;
  const Tensor inputs[] = {iota(*Internals::data(x).device, row_major_layout(reduced)),
                           ferry::apply(Reduce{axes, finder, kept}, x), gradient};
  const auto build = [&](ExprBuilder& b) {
    const Term is_chosen = b.apply(ScalarOp::equal, b.cast(b.input(0, DType::i64), compared),
                                   b.cast(b.input(1, kept), compared));
    return b.apply(ScalarOp::select, is_chosen, b.input(2, x.dtype()), b.real(0, x.dtype()));
  };
  const Map choice{interned_map(build, compared, kept, x.dtype()).expr, memory_order(layout_of(x))};
  return ferry::apply(choice, std::span<const Tensor>(inputs));
}

/// a * b, laid out as the matrix that it is the gradient of, so that updates read both in step.
Tensor product(const Tensor& a, const Tensor& b, bool column_major) {
  const Autocast as_in_the_forward_pass(DType::f32);
  if (!column_major) return matmul_as_written(a, b);
  return swap_axes(matmul_as_written(swap_axes(b, -1, -2), swap_axes(a, -1, -2)), -1, -2);
}

/// The derivative of a Map by one input.
struct Slope {
  std::shared_ptr<const Expr> of;    ///< Held, so that its address stays its own.
  std::shared_ptr<const Expr> expr;  ///< Null if it is zero.
  /// Those of the Map that it reads. One past the last is the result's gradient.
  std::vector<int> inputs = {};
  bool is_identity = false;
};

/// It lasts until the next call. `dtype` is the input's, and `worked` that of the slope.
const Slope& slope_of(const Map& map, size_t input, size_t inputs, DType worked, DType dtype) {
  return memoised<Slope>(
      MemoKey().add(map.expr.get(), input, inputs, worked, dtype), [&]() -> Slope {
        const auto in = [&](DType type) {
          return derivative(*map.expr, static_cast<int>(input), static_cast<int>(inputs), type);
        };
        std::optional<Expr> expr = in(dtype);
        if (!expr) return {map.expr, nullptr};
        const bool is_identity = expr->is_just(ScalarOp::input);
        if (worked != dtype) expr = in(worked);
        std::vector<int> used = drop_unused_inputs(*expr);
        return {map.expr, std::make_shared<Expr>(std::move(*expr)), std::move(used), is_identity};
      });
}

struct Rules {
  std::span<const Tensor> inputs;
  size_t input;
  Shape shape = inputs[input].shape();

  /// An input that the pullback holds until the backward pass.
  Tensor kept(size_t which) const { return Recomputation::saved(inputs[which]); }

  Pullback operator()(const Reshape& /*op*/) const {
    return [shape = shape](const Tensor& g) { return reshape(g, shape); };
  }

  Pullback operator()(const Permute& op) const {
    return [inverse = inverse_order(op.axes)](const Tensor& g) { return permute(g, inverse); };
  }

  Pullback operator()(const Broadcast& /*op*/) const {
    return [shape = shape](const Tensor& g) { return summed_to(g, shape); };
  }

  /// See `Tape::record_slice`.
  Pullback operator()(const Slice& /*op*/) const { return {}; }

  Pullback operator()(const Unfold& op) const {
    const Fold fold{op.windows, core::spatial_part(shape)};
    return [fold](const Tensor& g) { return ferry::apply(fold, g); };
  }

  Pullback operator()(const Fold& op) const {
    return [op](const Tensor& g) { return ferry::apply(Unfold{op.windows}, g); };
  }

  Pullback operator()(const Map& op) const {
    const DType dtype = inputs[input].dtype();
    // The terms of a broadcast input's gradient need not fit a half where their sum does.
    const auto spreads_it = [&](const Tensor& other) {
      return broadcast_shapes(shape, other.shape())->elements() > shape.elements();
    };
    const bool widens = is_half(dtype) && std::ranges::any_of(inputs, spreads_it);
    const Slope& slope = slope_of(op, input, inputs.size(), widens ? DType::f32 : dtype, dtype);
    if (!slope.expr) return {};
    if (slope.is_identity) return (*this)(Broadcast{});
    std::vector<Tensor> saved;
    saved.reserve(slope.inputs.size());
    for (const int used : slope.inputs)
      saved.push_back(used == inputs.size() ? Tensor() : kept(used));
    return [expr = slope.expr, saved = std::move(saved), dtype, shape = shape](const Tensor& g) {
      std::vector<Tensor> arguments = saved;
      for (Tensor& argument : arguments) {
        if (!argument.has_value()) argument = g;
      }
      return summed_to(ferry::apply(Map{expr}, std::span<const Tensor>(arguments)), shape)
          .to(dtype);
    };
  }

  Pullback operator()(const Reduce& op) const {
    const auto count = static_cast<double>(picked(shape, op.axes).elements());
    switch (op.reducer) {
      case Reducer::sum: return [shape = shape](const Tensor& g) { return broadcast_to(g, shape); };
      case Reducer::mean:
        return [count, shape = shape](const Tensor& g) { return broadcast_to(g / count, shape); };
      case Reducer::variance:
        return [op, count, x = kept(0)](const Tensor& g) {
          const DType dtype = compute_type(op.dtype);
          const Tensor wide = x.to(dtype);
          const Tensor centred = wide - ferry::apply(Reduce{op.axes, Reducer::mean, dtype}, wide);
          return (centred * (g.to(dtype) * (2 / count))).to(op.dtype);
        };
      default: {
        const Reducer finder = op.reducer == Reducer::max ? Reducer::argmax : Reducer::argmin;
        return
            [op, finder, x = kept(0)](const Tensor& g) { return to_chosen(g, x, op.axes, finder); };
      }
    }
  }

  Pullback operator()(const Concatenate& op) const {
    int64_t start = 0;
    for (const Tensor& earlier : inputs.first(input)) start += earlier.size(op.axis);
    const Slice part{op.axis, start, shape[op.axis], 1};
    return [part](const Tensor& g) { return ferry::apply(part, g); };
  }

  Pullback operator()(const Indexing& op) const {
    if (op.kind == Indexing::Kind::scan) {
      return [op](const Tensor& g) { return flip(ferry::apply(op, flip(g, 1)), 1); };
    }
    if (op.kind == Indexing::Kind::segments) {
      return [positions = kept(1)](const Tensor& g) { return gather_lines(g, positions); };
    }
    return [positions = kept(1), length = shape[1]](const Tensor& g) {
      return scatter_lines(g, positions, length, Reducer::sum);
    };
  }

  Pullback operator()(const SliceUpdate& op) const {
    const Shape& window = inputs[1].shape();
    return [op, window, is_base = input == 0, start = kept(2)](const Tensor& g) {
      if (is_base) {
        const Tensor none = constant(*Internals::data(g).device, window, 0, g.dtype());
        return ferry::apply(op, {copy_in_order(g, memory_order(layout_of(g))), none, start});
      }
      const int64_t count = window[op.axis];
      const Tensor positions = iota(*Internals::data(g).device, row_major_layout({1, count, 1}));
      return reshape(gather_lines(as_lines(g, op.axis, op.axis + 1), positions + start), window);
    };
  }

  /// `scan` records those of its parts. See tensor/jit/scan.cpp.
  Pullback operator()(const Scan& /*op*/) const { return {}; }
  Pullback operator()(const Part& /*op*/) const { return {}; }

  Pullback operator()(const Collective& /*op*/) const { return {}; }

  /// Its definition records its own. See tensor/ops/composite.hpp.
  Pullback operator()(const Composite& /*op*/) const { return {}; }

  Pullback operator()(const Matmul& /*op*/) const {
    const int last = shape.rank() - 1;
    const bool column_major = layout_of(inputs[input]).strides[last - 1] == 1;
    return [column_major, is_left = input == 0, other = kept(1 - input)](const Tensor& seed) {
      const Tensor g = seed.to(other.dtype()), transposed = swap_axes(other, -1, -2);
      return is_left ? product(g, transposed, column_major) : product(transposed, g, column_major);
    };
  }

  /// The three directions are the three partial derivatives of one trilinear form, so each one's
  /// gradients are the other two.
  Pullback operator()(Convolution op) const {
    using D = Direction;
    struct Rule {
      Direction direction;
      bool gradient_first;
    };
    constexpr Rule rules[3][2] = {{{D::data_gradient, true}, {D::weight_gradient, false}},
                                  {{D::forward, true}, {D::weight_gradient, true}},
                                  {{D::data_gradient, false}, {D::forward, false}}};
    const Rule rule = rules[static_cast<int>(op.direction)][input];
    op.direction = rule.direction;
    op.is_wide = false;
    return [op, rule, other = kept(1 - input)](const Tensor& seed) {
      const Tensor g = seed.to(other.dtype());
      return rule.gradient_first ? ferry::apply(op, {g, other}) : ferry::apply(op, {other, g});
    };
  }
};

}  // namespace

Tensor summed_to(const Tensor& gradient, const Shape& shape) {
  if (gradient.shape() == shape) return gradient;
  const Shape padded = joined(repeated(gradient.rank() - shape.rank(), 1), shape);
  AxisList axes;
  for (int axis = 0; axis < padded.rank(); ++axis) {
    if (padded[axis] != gradient.size(axis)) axes.push_back(axis);
  }
  if (axes.rank() == 0) return reshape(gradient, shape);
  return reshape(ferry::apply(Reduce{axes, Reducer::sum, gradient.dtype()}, gradient), shape);
}

Pullback pullback_of(const Primitive& primitive, std::span<const Tensor> inputs, size_t input) {
  return std::visit(Rules{inputs, input}, primitive);
}

}  // namespace ferry
