#pragma once

// The same elements in another arrangement. None copies, unless a reshape has to.

#include <optional>

#include "ferry/export.hpp"
#include "ferry/tensor.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// One size may be -1, for whatever is left.
Tensor reshape(const Tensor& x, const Shape& shape);
/// The result's axis `i` is `x`'s axis `axes[i]`.
Tensor permute(const Tensor& x, const Shape& axes);
/// Reverses the axes.
Tensor transpose(const Tensor& x);
Tensor swap_axes(const Tensor& x, int a, int b);
Tensor broadcast_to(const Tensor& x, const Shape& shape);
/// Adds an axis of size one, which becomes the result's axis `axis`.
Tensor unsqueeze(const Tensor& x, int axis);
/// Drops an axis of size one.
Tensor squeeze(const Tensor& x, int axis);
/// Keeps the first axis, and joins the others: [n, ...] to [n, features].
Tensor flatten(const Tensor& x);

/// As Python's start:stop:step. Negative positions count from the end, and both are clamped.
struct SliceOptions {
  std::optional<int64_t> start = {};
  std::optional<int64_t> stop = {};
  int64_t step = 1;
};

Tensor slice(const Tensor& x, int axis, const SliceOptions& range);
/// One position along an axis, without that axis.
Tensor select(const Tensor& x, int axis, int64_t index);
/// Reverses the order along an axis.
Tensor flip(const Tensor& x, int axis);

}  // namespace ferry
FERRY_EXPORT_END
