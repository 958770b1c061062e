#include "ir/layout.hpp"

#include <algorithm>
#include <cstdlib>

namespace ferry::core {

Shape repeated(int rank, int64_t value) {
  Shape result;
  for (int axis = 0; axis < rank; ++axis) result.push_back(value);
  return result;
}

Shape subshape(const Shape& shape, int first, int last) {
  Shape result;
  for (int axis = first; axis < last; ++axis) result.push_back(shape[axis]);
  return result;
}

Shape spatial_part(const Shape& shape) { return subshape(shape, 2, shape.rank()); }

Shape joined(Shape front, const Shape& back) {
  for (const int64_t size : back) front.push_back(size);
  return front;
}

bool contains(const AxisList& axes, int64_t axis) {
  return std::find(axes.begin(), axes.end(), axis) != axes.end();
}

Shape picked(const Shape& shape, const AxisList& axes) {
  Shape result;
  for (const int64_t axis : axes) result.push_back(shape[axis]);
  return result;
}

AxisList row_major_order(int rank) {
  AxisList order;
  for (int axis = 0; axis < rank; ++axis) order.push_back(axis);
  return order;
}

AxisList channels_last_order(int rank) {
  return joined(joined({0}, subshape(row_major_order(rank), 2, rank)), {1});
}

AxisList inverse_order(const AxisList& axes) {
  AxisList inverse = axes;
  for (int axis = 0; axis < axes.rank(); ++axis) inverse[axes[axis]] = axis;
  return inverse;
}

AxisList memory_order(const Layout& layout) {
  AxisList order = row_major_order(layout.rank());
  const auto stride = [&](int place) { return std::abs(layout.strides[order[place]]); };
  for (int a = 0; a < order.rank(); ++a) {
    for (int b = a + 1; b < order.rank(); ++b) {
      if (stride(a) != 0 && stride(b) > stride(a)) std::swap(order[a], order[b]);
    }
  }
  return order;
}

Layout dense_layout(const Shape& shape, const AxisList& order) {
  shape.elements();  // Refuses sizes whose strides would overflow.
  Layout layout{shape, shape};
  int64_t stride = 1;
  for (int place = order.rank() - 1; place >= 0; --place) {
    const int64_t size = shape[order[place]];
    layout.strides[order[place]] = size > 1 ? stride : 0;
    stride *= std::max<int64_t>(size, 1);
  }
  return layout;
}

Layout row_major_layout(const Shape& shape) {
  return dense_layout(shape, row_major_order(shape.rank()));
}

bool is_dense(const Layout& layout) {
  return layout.strides == dense_layout(layout.shape, memory_order(layout)).strides;
}

int64_t distinct_elements(const Layout& layout) {
  int64_t count = 1;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.strides[axis] != 0) count *= layout.shape[axis];
  }
  return count;
}

int64_t buffer_extent(const Layout& layout) {
  if (layout.shape.elements() == 0) return 0;
  int64_t last = layout.offset;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    last += (layout.shape[axis] - 1) * std::max<int64_t>(layout.strides[axis], 0);
  }
  return last + 1;
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.rank() < b.rank()) return broadcast_shapes(b, a);
  Shape result = a;
  for (int axis = 0; axis < b.rank(); ++axis) {
    int64_t& size = result[a.rank() - b.rank() + axis];
    if (size == 1) {
      size = b[axis];
    } else if (b[axis] != 1 && b[axis] != size) {
      return std::nullopt;
    }
  }
  return result;
}

Layout broadcast_layout(const Layout& layout, const Shape& shape) {
  return {shape, joined(repeated(shape.rank() - layout.rank(), 0), layout.strides), layout.offset};
}

Layout permuted_layout(const Layout& layout, const AxisList& axes) {
  return {picked(layout.shape, axes), picked(layout.strides, axes), layout.offset};
}

std::optional<Layout> reshaped_layout(const Layout& layout, const Shape& shape) {
  Layout result{shape, repeated(shape.rank(), 0), layout.offset};
  if (shape.elements() == 0) return result;
  // Walk outwards, cutting each new axis from a run of old ones that is evenly spaced in memory.
  int next = layout.rank() - 1;
  int64_t run = 1;
  int64_t stride = 0;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    for (; run % shape[axis] != 0; --next) {
      if (layout.shape[next] == 1) continue;
      if (run == 1) stride = layout.strides[next];
      if (layout.strides[next] != stride * run) return std::nullopt;
      run *= layout.shape[next];
    }
    result.strides[axis] = stride;
    stride *= shape[axis];
    run /= shape[axis];
  }
  return result;
}

}  // namespace ferry::core
