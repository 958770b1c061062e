#include "ferry/views.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "tensor/apply.hpp"
#include "tensor/matching/digits.hpp"

namespace ferry {
namespace {

/// Works out a size given as -1, and checks the count of elements.
Shape completed(const Shape& wanted, const Shape& from) {
  Shape shape = wanted;
  const int64_t* open = std::find(wanted.begin(), wanted.end(), -1);
  if (open != wanted.end()) {
    int64_t& size = shape[static_cast<int>(open - wanted.begin())];
    size = 1;
    const int64_t rest = shape.elements();
    size = rest > 0 ? from.elements() / rest : -1;
  }
  if (core::contains(shape, -1) || shape.elements() != from.elements()) {
    throw ShapeError(fmt::format("reshape: the {} elements of shape {} do not fill shape {}.",
                                 from.elements(), from, wanted));
  }
  return shape;
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  const core::Reshape view{completed(shape, x.shape())};
  if (view.shape == x.shape()) return x;
  if (core::reshaped_layout(layout_of(x), view.shape)) return ferry::apply(view, x);
  const Tensor direct = reshaped_past_copies(x, view.shape);
  return direct.has_value() ? direct : reshaped_as_written(x, view.shape);
}

Tensor permute(const Tensor& x, const Shape& axes) {
  core::AxisList resolved;
  for (const int64_t axis : axes) resolved.push_back(resolve_axis(axis, x.shape()));
  const core::AxisList all = core::row_major_order(x.rank());
  if (!std::is_permutation(resolved.begin(), resolved.end(), all.begin(), all.end())) {
    throw ShapeError(
        fmt::format("permute: expected each axis of shape {} once, found {}.", x.shape(), axes));
  }
  return ferry::apply(core::Permute{resolved}, x);
}

Tensor transpose(const Tensor& x) {
  Shape axes;
  for (int axis = x.rank() - 1; axis >= 0; --axis) axes.push_back(axis);
  return permute(x, axes);
}

Tensor swap_axes(const Tensor& x, int a, int b) {
  Shape axes = core::row_major_order(x.rank());
  std::swap(axes[resolve_axis(a, x.shape())], axes[resolve_axis(b, x.shape())]);
  return permute(x, axes);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  if (core::broadcast_shapes(x.shape(), shape) != shape) {
    throw ShapeError(fmt::format(
        "broadcast_to: shape {} does not broadcast to {}. From the last axis, its sizes must be "
        "equal or 1.",
        x.shape(), shape));
  }
  return shape == x.shape() ? x : ferry::apply(core::Broadcast{shape}, x);
}

Tensor unsqueeze(const Tensor& x, int axis) {
  const int place = resolve_axis(axis, x.shape(), 1);
  return reshape(x, core::joined(core::joined(core::subshape(x.shape(), 0, place), {1}),
                                 core::subshape(x.shape(), place, x.rank())));
}

Tensor squeeze(const Tensor& x, int axis) {
  const int place = resolve_axis(axis, x.shape());
  if (x.size(place) != 1) {
    throw ShapeError(
        fmt::format("squeeze: axis {} of shape {} does not have size 1.", axis, x.shape()));
  }
  return reshape(x, core::joined(core::subshape(x.shape(), 0, place),
                                 core::subshape(x.shape(), place + 1, x.rank())));
}

Tensor flatten(const Tensor& x) {
  return reshape(x, {x.size(0), core::subshape(x.shape(), 1, x.rank()).elements()});
}

Tensor slice(const Tensor& x, int axis, const SliceOptions& range) {
  if (range.step == 0) throw ShapeError("slice: the step cannot be 0.");
  const int64_t size = x.size(axis);
  const int64_t step = std::clamp(range.step, -size - 1, size + 1);
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto position = [&](const std::optional<int64_t>& given, int64_t otherwise) {
    return given ? std::clamp(*given < 0 ? *given + size : *given, lowest, highest) : otherwise;
  };
  const int64_t start = position(range.start, step > 0 ? lowest : highest);
  const int64_t stop = position(range.stop, step > 0 ? highest : lowest);
  const int64_t distance = std::max<int64_t>(step > 0 ? stop - start : start - stop, 0);
  const int64_t count = core::ceil_div(distance, std::abs(step));
  return ferry::apply(core::Slice{resolve_axis(axis, x.shape()), start, count, step}, x);
}

Tensor select(const Tensor& x, int axis, int64_t index) {
  const int64_t size = x.size(axis);
  if (index < -size || index >= size) {
    throw ShapeError(
        fmt::format("select: axis {} of shape {} has no position {}.", axis, x.shape(), index));
  }
  const int64_t start = index < 0 ? index + size : index;
  return squeeze(slice(x, axis, {start, start + 1}), axis);
}

Tensor flip(const Tensor& x, int axis) { return slice(x, axis, {.step = -1}); }

}  // namespace ferry
