// A pool is a reduction over a view of the input's windows, so it has no kernel or gradient rule
// of its own.

#include <algorithm>
#include <limits>

#include "base/format.hpp"
#include "ferry/convolution.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/geometry.hpp"

namespace ferry {
namespace {

using core::joined;
using core::repeated;

class Pooling {
 public:
  Pooling(const char* function, const Tensor& x, const Shape& window, const PoolOptions& options)
      : space_(space_of(function, x, window.rank())) {
    const PerAxis stride = options.stride.values().rank() > 0 ? options.stride : PerAxis(window);
    geometry_ = geometry_of(function, space_, window, stride, options.pad, options.dilation);
    Geometry reach = geometry_;
    for (int axis = 0; axis < rank(); ++axis) {
      const auto [least, most] = std::minmax(geometry_.pad_begin[axis], geometry_.pad_end[axis]);
      if (least < 0 || most >= geometry_.extent(axis)) {
        throw ShapeError(
            fmt::format("{}: pad must be at least 0 and less than the window {}, found {}.",
                        function, window, options.pad.values()));
      }
      if (options.ceil_mode) {
        // Up to a stride more, as long as the last window starts before the input ends.
        reach.pad_end[axis] =
            std::min(reach.pad_end[axis] + reach.stride[axis], reach.extent(axis)) - 1;
      }
    }
    counts_ = window_counts(function, space_, reach);
    for (int axis = 0; axis < rank(); ++axis) {
      const int64_t last = (counts_[axis] - 1) * geometry_.stride[axis] + geometry_.extent(axis);
      padded_.push_back(std::max(last, geometry_.pad_begin[axis] + space_[axis]));
    }
  }

  int rank() const { return space_.rank(); }
  bool pads() const { return padded_ != space_; }

  /// Do the last windows reach past the padding that was asked for?
  bool cuts_windows_short() const {
    for (int axis = 0; axis < rank(); ++axis) {
      if (padded_[axis] > asked_space()[axis]) return true;
    }
    return false;
  }

  /// [batch, channels, windows..., taps...], with zeros for the padding unless it `will_be_masked`.
  Tensor windows(const Tensor& x, bool will_be_masked = false) const {
    return unfolded(padded(x, geometry_.pad_begin, will_be_masked));
  }

  /// The windows of a tensor of ones: [1, 1, windows..., taps...].
  Tensor coverage(const Tensor& like, bool with_padding) const {
    Shape space = space_;
    for (int axis = 0; with_padding && axis < rank(); ++axis) {
      space[axis] = std::min(asked_space()[axis], padded_[axis]);
    }
    const Tensor ones =
        constant(*Internals::data(like).device, false, joined({1, 1}, space), 1, DType::f32);
    return unfolded(padded(ones, with_padding ? repeated(rank(), 0) : geometry_.pad_begin));
  }

  ReduceOptions over_taps() const {
    std::vector<int64_t> axes;
    for (int axis = -rank(); axis < 0; ++axis) axes.push_back(axis);
    return {.axis = axes};
  }

 private:
  Shape asked_space() const {
    Shape space = space_;
    for (int axis = 0; axis < rank(); ++axis) {
      space[axis] += geometry_.pad_begin[axis] + geometry_.pad_end[axis];
    }
    return space;
  }

  Tensor padded(const Tensor& x, const Shape& start, bool will_be_masked = false) const {
    const Shape space = core::spatial_part(x.shape());
    if (space == padded_) return x;
    const Shape ones = repeated(rank(), 1);
    return ferry::apply(core::Fold{{space, ones, start, ones, ones}, padded_, will_be_masked},
                        reshape(x, joined(x.shape(), ones)));
  }

  Tensor unfolded(const Tensor& x) const {
    return ferry::apply(core::Unfold{{counts_, geometry_.window, repeated(rank(), 0),
                                      geometry_.stride, geometry_.dilation}},
                        x);
  }

  Shape space_;
  Geometry geometry_;
  Shape counts_;
  Shape padded_;
};

TensorOrNumber lowest_value(DType dtype) {
  if (is_floating(dtype)) return -std::numeric_limits<double>::infinity();
  return core::is_unsigned(dtype) ? 0 : INT64_MIN >> (64 - 8 * size_of(dtype));
}

}  // namespace

Tensor max_pool(const Tensor& x, const Shape& window, const PoolOptions& options) {
  const Pooling pooling("max_pool", x, window, options);
  Tensor windows = pooling.windows(x, true);
  if (pooling.pads()) {
    windows = where(pooling.coverage(x, false), windows, lowest_value(x.dtype())).to(x.dtype());
  }
  return max(windows, pooling.over_taps());
}

Tensor mean_pool(const Tensor& x, const Shape& window, const PoolOptions& options) {
  const Pooling pooling("mean_pool", x, window, options);
  Tensor means = mean(pooling.windows(x), pooling.over_taps());
  if (!pooling.cuts_windows_short()) return means;
  return means / mean(pooling.coverage(x, true), pooling.over_taps()).to(means.dtype());
}

}  // namespace ferry
