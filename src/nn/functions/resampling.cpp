#include "ferry/resampling.hpp"

#include <algorithm>
#include <cmath>

#include "ferry/views.hpp"
#include "ir/layout.hpp"
#include "nn/layer_support.hpp"
#include "nn/precision.hpp"
#include "tensor/ops/resampling.hpp"

namespace ferry {
namespace {

using core::joined;

Shape output_space(const char* function, const Shape& space, const UpsampleOptions& options) {
  constexpr int64_t largest = int64_t{1} << 30;
  const std::vector<double>& scale = options.scale.values;
  const bool has_size = options.size.rank() > 0;
  if (scale.empty() != has_size) refuse(function, "either a scale or a size");
  const size_t given = has_size ? options.size.rank() : scale.size();
  if (given != space.rank() && (has_size || given != 1)) {
    refuse(function,
           fmt::format("a size or scale for each of the spatial axes {}, found {}", space, given));
  }
  Shape result;
  for (int axis = 0; axis < space.rank(); ++axis) {
    const double size =
        has_size ? options.size[axis] : std::floor(space[axis] * scale[axis % given]);
    if (space[axis] < 1 || space[axis] > largest || !(size >= 1 && size <= largest)) {
      refuse(function, fmt::format("sizes from 1 to {} along axis {}, found {} in and {} out",
                                   largest, axis + 2, space[axis], size));
    }
    result.push_back(static_cast<int64_t>(size));
  }
  return result;
}

/// Joins [batch, space..., channels], in which each spatial axis is followed by its factor, into
/// [batch, channels, space * factor...]. The channels end up innermost, as convolutions like them.
Tensor interleaved(const Tensor& parts) {
  Shape shape = {parts.size(0)};
  for (int axis = 1; axis < parts.rank() - 1; axis += 2) {
    shape.push_back(parts.size(axis) * parts.size(axis + 1));
  }
  const int last = shape.rank();
  return permute(reshape(parts, joined(shape, {parts.size(-1)})),
                 joined({0, last}, axes_from(1, last)));
}

AxisTaps linear_taps(int axis, int64_t in, int64_t out, bool align_corners) {
  AxisTaps along{axis, 2, {}};
  for (int64_t i = 0; i < out; ++i) {
    const double place = align_corners ? i * (in - 1.0) / std::max<int64_t>(out - 1, 1)
                                       : std::max((i + 0.5) * in / out - 0.5, 0.0);
    const int64_t below = std::min(static_cast<int64_t>(place), in - 1);
    along.positions.push_back(static_cast<int32_t>(below));
    along.positions.push_back(static_cast<int32_t>(std::min(below + 1, in - 1)));
    along.weights.push_back(1 - (place - below));
    along.weights.push_back(place - below);
  }
  return along;
}

Tensor interpolated(const char* function, int rank, const Tensor& x,
                    const UpsampleOptions& options) {
  if (x.rank() != rank + 2) {
    refuse(function,
           fmt::format("[batch, channels] and {} spatial axes, found shape {}", rank, x.shape()));
  }
  const Shape space = output_space(function, spatial_sizes(function, x), options);
  std::vector<AxisTaps> axes;
  for (int axis = 2; axis < x.rank(); ++axis) {
    if (space[axis - 2] != x.size(axis))
      axes.push_back(linear_taps(axis, x.size(axis), space[axis - 2], options.align_corners));
  }
  return resampled(is_floating(x.dtype()) ? x : widened(x), axes);
}

}  // namespace

Tensor upsample_nearest(const Tensor& x, const UpsampleOptions& options) {
  constexpr const char* function = "upsample_nearest";
  const Shape in = spatial_sizes(function, x), out = output_space(function, in, options);
  std::vector<AxisTaps> axes;
  for (int axis = 0; axis < in.rank(); ++axis) {
    AxisTaps& along = axes.emplace_back(AxisTaps{axis + 2, 1, {}});
    for (int64_t i = 0; i < out[axis]; ++i)
      along.positions.push_back(static_cast<int32_t>(i * in[axis] / out[axis]));
  }
  return resampled(x, axes);
}

Tensor upsample_linear(const Tensor& x, const UpsampleOptions& options) {
  return interpolated("upsample_linear", 1, x, options);
}

Tensor upsample_bilinear(const Tensor& x, const UpsampleOptions& options) {
  return interpolated("upsample_bilinear", 2, x, options);
}

Tensor upsample_trilinear(const Tensor& x, const UpsampleOptions& options) {
  return interpolated("upsample_trilinear", 3, x, options);
}

Tensor Upsample::operator()(const Tensor& x) const {
  switch (mode) {
    case Interpolation::linear: return upsample_linear(x, options);
    case Interpolation::bilinear: return upsample_bilinear(x, options);
    case Interpolation::trilinear: return upsample_trilinear(x, options);
    default: return upsample_nearest(x, options);
  }
}

std::string Upsample::description() const {
  constexpr const char* modes[] = {"nearest", "linear", "bilinear", "trilinear"};
  const std::vector<double>& scale = options.scale.values;
  return Description("Upsample", modes[static_cast<int>(mode)])
      .note(!scale.empty(), fmt::format("scale {}", fmt::join(scale, " x ")))
      .note(options.size.rank() > 0, "size " + braced(options.size))
      .text();
}

Tensor pixel_shuffle(const Tensor& x, int64_t r) {
  const Shape space = spatial_sizes("pixel_shuffle", x);
  const int rank = space.rank();
  if (r < 1) refuse("pixel_shuffle", fmt::format("a factor of at least 1, found {}", r));
  const Shape block = core::repeated(rank, r);
  if (x.size(1) % block.elements() != 0) {
    refuse("pixel_shuffle", fmt::format("channels that are a multiple of {}, found shape {}",
                                        block.elements(), x.shape()));
  }
  const Shape parted = joined(joined({x.size(0), x.size(1) / block.elements()}, block), space);
  Shape order = {0};
  for (int axis = 0; axis < rank; ++axis) order = joined(order, {2 + rank + axis, 2 + axis});
  return interleaved(permute(reshape(x, parted), joined(order, {1})));
}

std::string PixelShuffle::description() const { return fmt::format("PixelShuffle({})", r); }

}  // namespace ferry
