#include "ferry/padding.hpp"

#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "nn/layer_support.hpp"
#include "tensor/data.hpp"
#include "tensor/ops/geometry.hpp"

namespace ferry {
namespace {

/// One end of one axis, which is to grow by `count`.
struct Edge {
  const char* function;
  const Tensor& x;
  int axis;
  int64_t count;
  bool is_begin;

  Shape shape() const {
    Shape shape = x.shape();
    shape[axis] = count;
    return shape;
  }

  /// `length` elements that lie `skip` in from the beginning, or from the end.
  Tensor border(bool at_begin, int64_t skip, int64_t length) const {
    const int64_t size = x.size(axis);
    if (skip + length > size) {
      refuse(function, fmt::format("a size of at least {} along axis {} to pad it by {}, found "
                                   "shape {}",
                                   skip + length, axis, count, x.shape()));
    }
    const int64_t start = at_begin ? skip : size - skip - length;
    return slice(x, axis, {start, start + length});
  }
};

Shape default_axes(const Tensor& x, int numbers) {
  const int count = numbers > 1 ? (numbers + 1) / 2 : std::max(x.rank() - 2, 1);
  return axes_from(-count, 0);
}

Tensor padded(const char* function, const Tensor& x, const PerAxis& pad, const Shape& given_axes,
              const std::function<Tensor(const Edge&)>& margin) {
  const int numbers = pad.values().rank();
  const Shape axes = given_axes.rank() > 0 ? given_axes : default_axes(x, numbers);
  if (axes.rank() > x.rank() || (numbers != 1 && numbers != 2 * axes.rank())) {
    refuse(function, fmt::format("one pad, or a begin and an end for each axis to pad, found {} "
                                 "for shape {}",
                                 pad.values(), x.shape()));
  }
  const Shape counts = per_axis(function, "pad", pad, numbers, 0);
  Tensor y = x;
  for (int i = 0; i < axes.rank(); ++i) {
    const int axis = resolve_axis(axes[i], x.shape());
    const int64_t begin = counts[2 * i % numbers], end = counts[(2 * i + 1) % numbers];
    std::vector<Tensor> parts;
    if (begin > 0) parts.push_back(margin({function, y, axis, begin, true}));
    parts.push_back(y);
    if (end > 0) parts.push_back(margin({function, y, axis, end, false}));
    if (parts.size() > 1) y = concatenate(parts, axis);
  }
  return y;
}

}  // namespace

Tensor pad_zeros(const Tensor& x, const PerAxis& pad, const Shape& axes) {
  return padded("pad_zeros", x, pad, axes,
                [](const Edge& edge) { return filled(edge.x, edge.shape(), 0); });
}

Tensor pad_constant(const Tensor& x, const PerAxis& pad, double value, const Shape& axes) {
  return padded("pad_constant", x, pad, axes,
                [&](const Edge& edge) { return filled(edge.x, edge.shape(), value); });
}

Tensor pad_repeat(const Tensor& x, const PerAxis& pad, const Shape& axes) {
  return padded("pad_repeat", x, pad, axes, [](const Edge& edge) {
    return broadcast_to(edge.border(edge.is_begin, 0, 1), edge.shape());
  });
}

Tensor pad_reflect(const Tensor& x, const PerAxis& pad, const Shape& axes) {
  return padded("pad_reflect", x, pad, axes, [](const Edge& edge) {
    return flip(edge.border(edge.is_begin, 1, edge.count), edge.axis);
  });
}

Tensor pad_symmetric(const Tensor& x, const PerAxis& pad, const Shape& axes) {
  return padded("pad_symmetric", x, pad, axes, [](const Edge& edge) {
    return flip(edge.border(edge.is_begin, 0, edge.count), edge.axis);
  });
}

Tensor pad_circular(const Tensor& x, const PerAxis& pad, const Shape& axes) {
  return padded("pad_circular", x, pad, axes,
                [](const Edge& edge) { return edge.border(!edge.is_begin, 0, edge.count); });
}

}  // namespace ferry
