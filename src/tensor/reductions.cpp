#include "ferry/reductions.hpp"

#include "base/format.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/promotion.hpp"

namespace ferry {
namespace {

using core::Reducer;

Tensor reduce(const Tensor& x, Reducer reducer, const ReduceOptions& options) {
  const core::AxisList axes = options.axis.of(x.shape());
  if (core::picks_an_element(reducer) && core::picked(x.shape(), axes).elements() == 0) {
    throw ShapeError(fmt::format(
        "There is no largest or smallest element along axes {} of shape {}.", axes, x.shape()));
  }
  const DType dtype = core::gives_position(reducer) ? DType::i64 : x.dtype();
  Tensor result = ferry::apply(core::Reduce{axes, reducer, dtype}, x);
  if (options.keep_axes) return result;
  Shape kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!core::contains(axes, axis)) kept.push_back(x.size(axis));
  }
  return reshape(result, kept);
}

Tensor floating(const Tensor& x) { return x.to(as_floating(x.dtype())); }

[[noreturn]] void throw_mismatch(const Tensor& a, const Tensor& b, const char* cause) {
  throw ShapeError(
      fmt::format("matmul: cannot multiply {} by {}: {}.", a.shape(), b.shape(), cause));
}

}  // namespace

Shape Axes::of(const Shape& shape) const {
  if (!list_) return core::row_major_order(shape.rank());
  Shape given;
  for (const int64_t axis : *list_) given.push_back(resolve_axis(axis, shape));
  Shape ascending;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (core::contains(given, axis)) ascending.push_back(axis);
  }
  if (ascending.rank() != given.rank()) {
    throw ShapeError(fmt::format("The axes {} name an axis of shape {} twice.", *list_, shape));
  }
  return ascending;
}

Tensor sum(const Tensor& x) { return sum(x, {}); }
Tensor mean(const Tensor& x) { return mean(x, {}); }
Tensor var(const Tensor& x) { return var(x, {}); }
Tensor max(const Tensor& x) { return max(x, {}); }
Tensor min(const Tensor& x) { return min(x, {}); }
Tensor argmax(const Tensor& x) { return argmax(x, {}); }
Tensor argmin(const Tensor& x) { return argmin(x, {}); }

Tensor sum(const Tensor& x, const ReduceOptions& options) {
  return reduce(is_floating(x.dtype()) ? x : x.to(DType::i64), Reducer::sum, options);
}

Tensor mean(const Tensor& x, const ReduceOptions& options) {
  return reduce(floating(x), Reducer::mean, options);
}

Tensor var(const Tensor& x, const ReduceOptions& options) {
  return reduce(floating(x), Reducer::variance, options);
}

Tensor max(const Tensor& x, const ReduceOptions& options) {
  return reduce(x, Reducer::max, options);
}
Tensor min(const Tensor& x, const ReduceOptions& options) {
  return reduce(x, Reducer::min, options);
}

Tensor argmax(const Tensor& x, const ReduceOptions& options) {
  return reduce(x, Reducer::argmax, options);
}

Tensor argmin(const Tensor& x, const ReduceOptions& options) {
  return reduce(x, Reducer::argmin, options);
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  using core::joined;
  const DType dtype = product_dtype(a.dtype(), b.dtype());
  if (!is_floating(promoted(a.dtype(), b.dtype())))
    throw_mismatch(a, b, "neither is floating. Convert one with to()");
  if (a.rank() == 0 || b.rank() == 0) throw_mismatch(a, b, "use * for a scalar");
  Tensor left = (a.rank() == 1 ? unsqueeze(a, 0) : a).to(dtype);
  const Tensor right = (b.rank() == 1 ? unsqueeze(b, 1) : b).to(dtype);
  const int64_t depth = left.size(-1);
  if (depth != right.size(-2))
    throw_mismatch(a, b, "the first's columns must match the second's rows");

  const auto batch_of = [](const Tensor& x) { return core::subshape(x.shape(), 0, x.rank() - 2); };
  std::optional<Shape> batch = core::broadcast_shapes(batch_of(left), batch_of(right));
  if (!batch) throw_mismatch(a, b, "the leading axes do not broadcast");
  Shape result = *batch;
  if (a.rank() > 1) result.push_back(left.size(-2));
  if (b.rank() > 1) result.push_back(right.size(-1));

  // Against one matrix, the batch is just more rows, and one tall product is the faster.
  if (right.rank() == 2) {
    left = reshape(left, {batch->elements() * left.size(-2), depth});
    batch = Shape();
  }
  return reshape(
      ferry::apply(core::Matmul{}, {broadcast_to(left, joined(*batch, {left.size(-2), depth})),
                                    broadcast_to(right, joined(*batch, {depth, right.size(-1)}))}),
      result);
}

}  // namespace ferry
