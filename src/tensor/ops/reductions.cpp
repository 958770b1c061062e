#include "ferry/reductions.hpp"

#include "base/format.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/ops/promotion.hpp"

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

}  // namespace ferry
