// A pool is a reduction over a view of the input's windows, so it has no kernel or gradient rule
// of its own.

#include "tensor/ops/pooling.hpp"

#include <algorithm>
#include <limits>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/matching/clamp.hpp"
#include "tensor/ops/geometry.hpp"
#include "tensor/ops/promotion.hpp"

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
    for (int axis = 0; axis < rank(); ++axis) drop_idle_taps(axis);
  }

  int rank() const { return space_.rank(); }
  bool pads() const { return padded_ != space_; }

  /// Does each window have just the taps that were asked for, all within the padded input?
  bool has_whole_windows() const {
    for (int axis = 0; axis < rank(); ++axis) {
      const int64_t last = (counts_[axis] - 1) * geometry_.stride[axis] + geometry_.extent(axis);
      if (last > asked_size(axis)) return false;
    }
    return taps_ == geometry_.window;
  }

  /// [batch, channels, windows..., taps...], with zeros for the padding unless it `will_be_masked`.
  Tensor windows(const Tensor& x, bool will_be_masked = false) const {
    const Shape ones = repeated(rank(), 1);
    const Tensor padded =
        pads() ? ferry::apply(
                     core::Fold{{space_, ones, input_start_, ones, ones}, padded_, will_be_masked},
                     reshape(x, joined(x.shape(), ones)))
               : x;
    return ferry::apply(
        core::Unfold{{counts_, taps_, first_tap_, geometry_.stride, geometry_.dilation}}, padded);
  }

  /// The windows of a tensor of ones: [1, 1, windows..., taps...].
  Tensor coverage(const Tensor& like) const {
    return windows(constant(*Internals::data(like).device, joined({1, 1}, space_), 1, DType::f32));
  }

  /// How many taps of each window lie in the input or its padding: [windows...], on the CPU.
  Tensor tap_counts() const {
    Tensor all = ones({}, DType::f64);
    for (int axis = 0; axis < rank(); ++axis) {
      std::vector<double> counts;
      for (int64_t window = 0; window < counts_[axis]; ++window) {
        const int64_t room = asked_size(axis) - window * geometry_.stride[axis];
        counts.push_back(
            std::min(geometry_.window[axis], core::ceil_div(room, geometry_.dilation[axis])));
      }
      all = unsqueeze(all, axis) * Tensor(counts, {counts_[axis]});
    }
    return all;
  }

  ReduceOptions over_taps() const {
    std::vector<int64_t> axes;
    for (int axis = -rank(); axis < 0; ++axis) axes.push_back(axis);
    return {.axis = axes};
  }

 private:
  int64_t asked_size(int axis) const {
    return geometry_.pad_begin[axis] + space_[axis] + geometry_.pad_end[axis];
  }

  /// Leaves out the taps that miss the input in every window, so that a window which is far larger
  /// than its input costs no more than one that just covers it.
  void drop_idle_taps(int axis) {
    const int64_t pad = geometry_.pad_begin[axis], dilation = geometry_.dilation[axis];
    const int64_t last_window = (counts_[axis] - 1) * geometry_.stride[axis];
    const int64_t last =
        std::clamp<int64_t>((pad + space_[axis] - 1) / dilation, 0, geometry_.window[axis] - 1);
    const int64_t first =
        std::min(core::ceil_div(std::max<int64_t>(pad - last_window, 0), dilation), last);
    const int64_t origin = std::min(first * dilation, pad);
    taps_.push_back(last - first + 1);
    first_tap_.push_back(first * dilation - origin);
    input_start_.push_back(pad - origin);
    padded_.push_back(std::max(last_window + last * dilation + 1, pad + space_[axis]) - origin);
  }

  Shape space_;
  Geometry geometry_;
  Shape counts_;
  Shape taps_;
  /// The space that the remaining taps reach, and where in it the input and the first tap lie.
  Shape padded_, input_start_, first_tap_;
};

TensorOrNumber lowest_value(DType dtype) {
  if (is_floating(dtype)) return -std::numeric_limits<double>::infinity();
  return core::range_of(dtype).lowest;
}

Tensor largest_in_windows(const Tensor& x, const Shape& window, const PoolOptions& options) {
  const Pooling pooling("max_pool", x, window, options);
  Tensor windows = pooling.windows(x, true);
  if (pooling.pads()) {
    windows = where(pooling.coverage(x), windows, lowest_value(x.dtype())).to(x.dtype());
  }
  return max(windows, pooling.over_taps());
}

}  // namespace

Tensor max_pool(const Tensor& x, const Shape& window, const PoolOptions& options) {
  // An activation and its slope are cheaper after the pool. Only a gradient keeps the activation's
  // input anyway; without one, another user of `x` would cost a second store. A GPU waits for
  // memory and not for arithmetic, so it would gain nothing.
  const bool gains = x.device() == Device() && Tape::any_follows(x);
  if (const std::optional<Clamp> clamp = gains ? Clamp::of(x) : std::nullopt)
    return ferry::apply(clamp->map, largest_in_windows(clamp->input, window, options));
  return largest_in_windows(x, window, options);
}

Tensor mean_pool(const Tensor& x, const Shape& window, const PoolOptions& options) {
  const Pooling pooling("mean_pool", x, window, options);
  if (pooling.has_whole_windows()) return mean(pooling.windows(x), pooling.over_taps());
  const DType dtype = as_floating(x.dtype()), wide = core::compute_type(dtype);
  const Tensor sums = sum(pooling.windows(x).to(wide), pooling.over_taps());
  return (sums / pooling.tap_counts().to(x.device(), wide)).to(dtype);
}

Tensor pool_windows(const Tensor& x, const Shape& window, const PoolOptions& options) {
  return Pooling("pool", x, window, options).windows(x);
}

}  // namespace ferry
