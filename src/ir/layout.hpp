#pragma once

#include <optional>

#include "base/key.hpp"
#include "ferry/shape.hpp"

namespace ferry::core {

using Strides = Shape;
/// Axis numbers. As a memory order: the outermost axis first.
using AxisList = Shape;

/// Where each element lies in a buffer: at offset + sum(index * stride), counted in elements.
/// A stride is zero along a broadcast axis and along every axis of size one, and may be negative.
struct Layout {
  Shape shape;
  Strides strides;
  int64_t offset = 0;

  int rank() const { return shape.rank(); }
  bool operator==(const Layout&) const = default;
};

inline void append(Key& key, const Layout& layout) {
  key.add(layout.shape, layout.strides, layout.offset);
}

/// `rank` copies of `value`.
Shape repeated(int rank, int64_t value);
/// The entries from `first` up to `last`.
Shape subshape(const Shape& shape, int first, int last);
/// The sizes after the first two: a tensor's space, or the taps of a convolution's weights.
Shape spatial_part(const Shape& shape);
Shape joined(Shape front, const Shape& back);
bool contains(const AxisList& axes, int64_t axis);
/// result[i] = shape[axes[i]]
Shape picked(const Shape& shape, const AxisList& axes);

AxisList row_major_order(int rank);
/// Batch, space, channels.
AxisList channels_last_order(int rank);
/// The permutation that undoes this one.
AxisList inverse_order(const AxisList& axes);
/// The axes from the largest stride to the smallest. Those with none keep their place.
AxisList memory_order(const Layout& layout);

Layout dense_layout(const Shape& shape, const AxisList& order);
Layout row_major_layout(const Shape& shape);

/// Do the elements fill a range of the buffer, each once, in some order of the axes?
bool is_dense(const Layout& layout);
/// The number of elements that differ in memory: broadcast axes count once.
int64_t distinct_elements(const Layout& layout);
/// One past the last element addressed.
int64_t buffer_extent(const Layout& layout);

/// The shape that both broadcast to by NumPy's rule, if there is one.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);
Layout broadcast_layout(const Layout& layout, const Shape& shape);
Layout permuted_layout(const Layout& layout, const AxisList& axes);
/// Nothing if no strides give these elements the new shape.
std::optional<Layout> reshaped_layout(const Layout& layout, const Shape& shape);

}  // namespace ferry::core
