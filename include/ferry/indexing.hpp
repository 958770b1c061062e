#pragma once

// Picking elements by position, joining and parting tensors, and putting elements in order.
//
// Indices are integer tensors, and negative ones count from the end. One that is out of range is an
// error. A GPU throws it at this thread's next call that waits for it, such as `item` or `cpu`, and
// until then the thread changes no Param or State there.

#include <tuple>
#include <vector>

#include "ferry/elementwise.hpp"
#include "ferry/export.hpp"
#include "ferry/tensor.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// NumPy's `take`: the axis is replaced by the axes of `indices`. Axis 0 looks rows up.
Tensor gather(const Tensor& x, const Tensor& indices, int axis = 0);
/// `indices` has `x`'s rank, and the two broadcast along the other axes.
Tensor take_along_axis(const Tensor& x, const Tensor& indices, int axis);

/// How values that are scattered to one place are combined. A place that gets none is 0.
enum class Combine { sum, mean, max, min };

struct ScatterOptions {
  int axis = 0;
  Combine combine = Combine::sum;
};

/// The reverse of `gather`: the axes of `indices`, which start at `axis` in `values`, become one
/// axis of the given size. The result is the same on every run.
Tensor scatter(const Tensor& values, const Tensor& indices, int64_t size,
               const ScatterOptions& options = {});
/// The reverse of `take_along_axis`.
Tensor scatter_along_axis(const Tensor& values, const Tensor& indices, int64_t size,
                          const ScatterOptions& options = {});

/// `x`, with `values` in place of its positions from `start` on along an axis. They must fit, and
/// are converted to its dtype. `start` is an integer, or a tensor of one. Under `compile`,
/// `cache.set(update_slice(cache, ...))` is done in place, and costs only what it writes.
Tensor update_slice(const Tensor& x, int axis, const TensorOrNumber& start, const Tensor& values);

Tensor concatenate(const std::vector<Tensor>& parts, int axis = 0);
/// Joins along a new axis.
Tensor stack(const std::vector<Tensor>& parts, int axis = 0);
/// Views of consecutive parts with these sizes, which add up to the axis's.
std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& sizes, int axis = 0);
/// A view of each position along the axis, without that axis.
std::vector<Tensor> unstack(const Tensor& x, int axis = 0);

/// Running sums. Integers and booleans give i64.
Tensor cumsum(const Tensor& x, int axis = -1);

/// Equal elements keep their order, and NaN counts as the largest.
struct SortOptions {
  int axis = -1;
  bool descending = false;
};

Tensor sort(const Tensor& x);
Tensor sort(const Tensor& x, const SortOptions& options);
/// The positions that sort `x`, as i64.
Tensor argsort(const Tensor& x);
Tensor argsort(const Tensor& x, const SortOptions& options);

struct ValuesAndIndices {
  Tensor values, indices;

  auto ferry_members() { return std::tie(values, indices); }
};

/// The `k` largest along the axis, the largest first.
ValuesAndIndices top_k(const Tensor& x, int64_t k, int axis = -1);

}  // namespace ferry
FERRY_EXPORT_END
