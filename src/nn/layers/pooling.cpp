#include <algorithm>
#include <cmath>

#include "ferry/elementwise.hpp"
#include "ferry/indexing.hpp"
#include "ferry/pooling.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "nn/layer_support.hpp"
#include "nn/precision.hpp"

namespace ferry {
namespace {

std::string describe_pool(const char* name, const Shape& window, const PoolOptions& options) {
  return Description(name, braced(window))
      .option("stride", options.stride, 0)
      .pad(options.pad)
      .option("dilation", options.dilation, 1)
      .note(options.ceil_mode, "ceil mode")
      .text();
}

ReduceOptions over_space(const char* layer, const Tensor& x) {
  return {.axis = axes_from(2, 2 + spatial_sizes(layer, x).rank()), .keep_axes = true};
}

/// The one window that tiles the input into the layer's size, if there is one.
template <class Layer>
std::optional<Shape> even_window(const Layer& layer, const Tensor& x) {
  if (layer.size.rank() < 1 || x.rank() != layer.size.rank() + 2) {
    refuse(layer.description(), fmt::format("[batch, channels] and {} spatial axes, found shape {}",
                                            layer.size.rank(), x.shape()));
  }
  Shape window;
  bool is_even = true;
  for (int axis = 0; axis < layer.size.rank(); ++axis) {
    const int64_t in = x.size(axis + 2), out = layer.size[axis];
    if (in < 1 || out < 1) {
      refuse(layer.description(),
             fmt::format("spatial sizes of at least 1 in and out, found shape {}", x.shape()));
    }
    is_even = is_even && in % out == 0;
    window.push_back(in / out);
  }
  return is_even ? std::optional(window) : std::nullopt;
}

/// Adaptive windows along one axis, all made as long as the longest by repeating their last tap.
struct UnevenWindows {
  Tensor values;   ///< The axis has become [windows, taps].
  Tensor is_own;   ///< False for a repeat. It broadcasts against `values`.
  Tensor lengths;  ///< It broadcasts against them once the taps are reduced.
};

UnevenWindows uneven_windows(const Tensor& x, int axis, int64_t out) {
  const int64_t in = x.size(axis);
  const auto start = [&](int64_t i) { return i * in / out; };
  const auto stop = [&](int64_t i) { return ((i + 1) * in + out - 1) / out; };
  std::vector<int64_t> lengths, indices;
  for (int64_t i = 0; i < out; ++i) lengths.push_back(stop(i) - start(i));
  const int64_t taps = *std::max_element(lengths.begin(), lengths.end());
  for (int64_t i = 0; i < out; ++i) {
    for (int64_t tap = 0; tap < taps; ++tap)
      indices.push_back(std::min(start(i) + tap, stop(i) - 1));
  }
  const Tensor counts = Tensor(lengths, {out}).to(x.device());
  return {gather(x, Tensor(indices, {out, taps}).to(x.device()), axis),
          along_axis(positions(x, taps) < unsqueeze(counts, 1), x, axis),
          along_axis(counts, x, axis)};
}

}  // namespace

std::string MaxPool::description() const { return describe_pool("MaxPool", window, geometry); }

std::string MeanPool::description() const { return describe_pool("MeanPool", window, geometry); }

Tensor GlobalMaxPool::operator()(const Tensor& x) const {
  return max(x, over_space("GlobalMaxPool", x));
}

Tensor GlobalMeanPool::operator()(const Tensor& x) const {
  return mean(x, over_space("GlobalMeanPool", x));
}

Tensor AdaptiveMaxPool::operator()(const Tensor& x) const {
  if (const auto window = even_window(*this, x)) return max_pool(x, *window);
  // The last axis goes first, so that of equals the first in row-major order wins.
  Tensor y = x;
  for (int axis = x.rank() - 1; axis >= 2; --axis) {
    y = max(uneven_windows(y, axis, size[axis - 2]).values, {.axis = axis + 1});
  }
  return y;
}

std::string AdaptiveMaxPool::description() const {
  return Description("AdaptiveMaxPool", braced(size)).text();
}

Tensor AdaptiveMeanPool::operator()(const Tensor& x) const {
  if (const auto window = even_window(*this, x)) return mean_pool(x, *window);
  Tensor y = widened(x);
  for (int axis = 2; axis < x.rank(); ++axis) {
    const auto [values, is_own, lengths] = uneven_windows(y, axis, size[axis - 2]);
    y = sum(where(is_own, values, 0), {.axis = axis + 1}) / lengths;
  }
  return rounded_like(y, x);
}

std::string AdaptiveMeanPool::description() const {
  return Description("AdaptiveMeanPool", braced(size)).text();
}

Tensor lpnorm_pool(const Tensor& x, double p, const Shape& window, const PoolOptions& options) {
  if (!(p > 0 && std::isfinite(p))) {
    throw Error(fmt::format(
        "lpnorm_pool: expected a finite p above 0, found {}. For infinity use max_pool.", p));
  }
  // A power below 1 has an infinite slope at 0, which must not meet the gradient.
  static const Pointwise power([](const Tensor& base, const Tensor& exponent) {
    return where(base == 0, 0, pow(where(base == 0, 1, abs(base)), exponent));
  });
  const Tensor sums = mean_pool(power(widened(x), p), window, options) * window.elements();
  return rounded_like(power(sums, 1 / p), x);
}

}  // namespace ferry
