// unfold and fold.

#include "ferry/padding.hpp"
#include "ferry/pooling.hpp"
#include "ferry/views.hpp"
#include "nn/layer_support.hpp"
#include "tensor/apply.hpp"
#include "tensor/ops/geometry.hpp"

namespace ferry {
namespace {

using core::joined;

/// Where the windows lie in the padded space.
struct Columns {
  Columns(const char* function, const Shape& space, const Shape& window,
          const UnfoldOptions& options)
      : geometry(
            geometry_of(function, space, window, options.stride, options.pad, options.dilation)),
        windows{window_counts(function, space, geometry), window, core::repeated(space.rank(), 0),
                geometry.stride, geometry.dilation} {
    for (int axis = 0; axis < space.rank(); ++axis) {
      const int64_t begin = geometry.pad_begin[axis], end = geometry.pad_end[axis];
      if (begin < 0 || end < 0) {
        refuse(function, fmt::format("no negative pad, found {}", options.pad.values()));
      }
      pads = joined(pads, {begin, end});
      padded.push_back(begin + space[axis] + end);
    }
  }

  /// Turns [batch, channels, windows..., taps...] into [batch, channels, taps..., windows...], and
  /// back.
  Tensor swapped(const Tensor& x) const {
    const int middle = 2 + geometry.rank();
    return permute(x, joined(joined({0, 1}, axes_from(middle, x.rank())), axes_from(2, middle)));
  }

  Geometry geometry;
  core::Windows windows;
  Shape pads, padded;
};

}  // namespace

Tensor unfold(const Tensor& x, const Shape& window, const UnfoldOptions& options) {
  const Columns plan("unfold", space_of("unfold", x, window.rank()), window, options);
  const Tensor windows = ferry::apply(core::Unfold{plan.windows}, pad_zeros(x, plan.pads));
  return reshape(plan.swapped(windows),
                 {x.size(0), x.size(1) * window.elements(), plan.windows.count.elements()});
}

Tensor fold(const Tensor& columns, const Shape& space, const Shape& window,
            const UnfoldOptions& options) {
  if (window.rank() < 1 || window.rank() > 3 || space.rank() != window.rank() ||
      space.elements() == 0) {
    refuse("fold", fmt::format("a space and a window of the same one to three axes, none empty, "
                               "found {} and {}",
                               space, window));
  }
  const Columns plan("fold", space, window, options);
  const int64_t taps = window.elements(), count = plan.windows.count.elements();
  if (columns.rank() != 3 || columns.size(1) % taps != 0 || columns.size(2) != count) {
    refuse("fold", fmt::format("[batch, channels * {}, {}] for {} windows, found shape {}", taps,
                               count, plan.windows.count, columns.shape()));
  }
  const Shape parted =
      joined(joined({columns.size(0), columns.size(1) / taps}, window), plan.windows.count);
  Tensor y =
      ferry::apply(core::Fold{plan.windows, plan.padded}, plan.swapped(reshape(columns, parted)));
  for (int axis = 0; axis < space.rank(); ++axis) {
    const int64_t begin = plan.geometry.pad_begin[axis];
    y = slice(y, axis + 2, {begin, begin + space[axis]});
  }
  return y;
}

}  // namespace ferry
