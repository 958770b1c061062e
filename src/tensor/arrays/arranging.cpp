// Triangles, rolls and repeats, and arrays that are made from positions alone.

#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "ferry/arrays.hpp"
#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/ops/promotion.hpp"

namespace ferry {
namespace {

using core::joined;
using core::subshape;

Tensor positions(const Device& device, const Shape& shape) {
  return iota(Internals::backend(device), core::row_major_layout(shape));
}

/// The diagonal on which each element of a matrix lies. Made of positions, so that attention can
/// tell which tiles a triangular mask leaves empty.
Tensor diagonals(const Device& device, int64_t rows, int64_t columns) {
  return positions(device, {columns}) - positions(device, {rows, 1});
}

Tensor triangle(const char* function, const Tensor& x, const TensorOrNumber& diagonal,
                bool is_upper) {
  if (x.rank() < 2) {
    throw ShapeError(
        fmt::format("{}: expected [..., rows, columns], found shape {}.", function, x.shape()));
  }
  const Tensor* given = Arguments::tensor_in(diagonal);
  if (is_floating(Arguments::common_dtype({&diagonal})) ||
      (given != nullptr && given->elements() != 1))
    throw ShapeError(fmt::format("{}: expected the diagonal to be one integer.", function));
  const TensorOrNumber edge = given != nullptr ? reshape(*given, {}) : diagonal;
  const Tensor found = diagonals(x.device(), x.size(-2), x.size(-1));
  const Tensor zero = constant(Internals::backend(x.device()), {}, 0, x.dtype());
  return where(is_upper ? found >= edge : found <= edge, x, zero);
}

/// The copies lie along a new axis, which is then merged into `axis`. It is `axis` itself for
/// copies of the whole, and the next for copies of each element.
Tensor with_copies(const Tensor& x, int64_t count, int axis, int new_axis) {
  if (count == 1) return x;
  Shape before = subshape(x.shape(), 0, new_axis), after = subshape(x.shape(), new_axis, x.rank());
  if (x.rank() == Shape::max_rank) before = {before.elements()}, after = {after.elements()};
  const auto around = [&](int64_t size) { return joined(joined(before, {size}), after); };
  around(count).elements();  // Throws if it overflows.
  Shape result = x.shape();
  result[axis] *= count;
  return reshape(broadcast_to(reshape(x, around(1)), around(count)), result);
}

}  // namespace

Tensor tril(const Tensor& x, const TensorOrNumber& diagonal) {
  return triangle("tril", x, diagonal, false);
}

Tensor triu(const Tensor& x, const TensorOrNumber& diagonal) {
  return triangle("triu", x, diagonal, true);
}

Tensor roll(const Tensor& x, int64_t shift, int axis) {
  const int64_t size = x.size(axis);
  if (size == 0 || shift % size == 0) return x;
  // A negative position counts from the end, so this serves both directions.
  const int64_t cut = -(shift % size);
  return concatenate({slice(x, axis, {.start = cut}), slice(x, axis, {.stop = cut})}, axis);
}

Tensor repeat(const Tensor& x, const Shape& counts) {
  if (std::ranges::any_of(counts, [](int64_t count) { return count < 0; })) {
    throw ShapeError(fmt::format("repeat: expected counts of 0 or more for shape {}, found {}.",
                                 x.shape(), counts));
  }
  Tensor y = x;
  while (y.rank() < counts.rank()) y = unsqueeze(y, 0);
  const int first = y.rank() - counts.rank();
  for (int axis = y.rank() - 1; axis >= first; --axis)
    y = with_copies(y, counts[axis - first], axis, axis);
  return y;
}

Tensor repeat_interleave(const Tensor& x, int64_t count, int axis) {
  axis = resolve_axis(axis, x.shape());
  if (count < 0) {
    throw ShapeError(
        fmt::format("repeat_interleave: expected a count of 0 or more for shape {}, found {}.",
                    x.shape(), count));
  }
  return with_copies(x, count, axis, axis + 1);
}

Tensor eye(int64_t rows, const EyeOptions& options) {
  const Shape shape = {rows, options.columns.value_or(rows)};
  shape.elements();  // Throws if a size is negative.
  return (diagonals(options.device, shape[0], shape[1]) == options.diagonal).to(options.dtype);
}

Tensor linspace(double start, double stop, int64_t count, const LinspaceOptions& options) {
  if (count < 0 || !is_floating(options.dtype)) {
    throw ShapeError(fmt::format(
        "linspace: expected a count of 0 or more and a floating dtype, found {} and {}.", count,
        options.dtype));
  }
  if (!std::isfinite(core::rounded_to(options.dtype, start)) ||
      !std::isfinite(core::rounded_to(options.dtype, stop))) {
    throw Error(fmt::format("linspace: expected ends that are finite in {}, found {} and {}.",
                            options.dtype, start, stop));
  }
  const int64_t steps = std::max<int64_t>(options.endpoint ? count - 1 : count, 1);
  const DType wide = core::compute_type(options.dtype);
  const Tensor done = positions(options.device, {count});
  // A weighted mean of the ends, divided last, gives whole numbers and a middle 0 exactly, as
  // multiples of a rounded step would not. A power of two keeps the weights' sum below 1.
  const double unit = std::ldexp(1.0, -std::ilogb(steps) - 1);
  const Tensor sums = (steps - done).to(wide) * unit * start + done.to(wide) * unit * stop;
  const Tensor inner = clip(sums / (steps * unit), std::min(start, stop), std::max(start, stop));
  return where(done == 0, start, where(done == steps, stop, inner)).to(options.dtype);
}

}  // namespace ferry
