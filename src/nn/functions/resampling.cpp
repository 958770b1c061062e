#include "ferry/resampling.hpp"

#include <algorithm>
#include <cmath>

#include "ferry/elementwise.hpp"
#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "ir/layout.hpp"
#include "nn/layer_support.hpp"
#include "nn/precision.hpp"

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
    if (space[axis] < 1 || !(size >= 1 && size <= largest)) {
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

/// Whole factors need no indices, and their gradient is a plain sum.
Tensor repeated_pixels(const Tensor& x, const Shape& space) {
  Shape single = {x.size(0)}, repeated = single;
  for (int axis = 0; axis < space.rank(); ++axis) {
    const int64_t in = x.size(axis + 2);
    single = joined(single, {in, 1});
    repeated = joined(repeated, {in, space[axis] / in});
  }
  const Tensor pixels = permute(x, core::channels_last_order(x.rank()));
  return interleaved(
      broadcast_to(reshape(pixels, joined(single, {x.size(1)})), joined(repeated, {x.size(1)})));
}

Tensor picked(const Tensor& x, int axis, const std::vector<int64_t>& indices) {
  return gather(x, Tensor(indices, {indices.size()}).to(x.device()), axis);
}

Tensor interpolated_along(const Tensor& x, int axis, int64_t out, bool align_corners) {
  const int64_t in = x.size(axis);
  if (in == out) return x;
  std::vector<int64_t> below, above;
  std::vector<double> shares;
  for (int64_t i = 0; i < out; ++i) {
    const double place = align_corners ? i * (in - 1.0) / std::max<int64_t>(out - 1, 1)
                                       : std::max((i + 0.5) * in / out - 0.5, 0.0);
    below.push_back(std::min(static_cast<int64_t>(place), in - 1));
    above.push_back(std::min(below.back() + 1, in - 1));
    shares.push_back(place - below.back());
  }
  const Tensor share = along_axis(Tensor(shares, {out}).to(x.dtype()).to(x.device()), x, axis);
  return picked(x, axis, below) * (1 - share) + picked(x, axis, above) * share;
}

Tensor interpolated(const char* function, int rank, const Tensor& x,
                    const UpsampleOptions& options) {
  if (x.rank() != rank + 2) {
    refuse(function,
           fmt::format("[batch, channels] and {} spatial axes, found shape {}", rank, x.shape()));
  }
  const Shape space = output_space(function, spatial_sizes(function, x), options);
  Tensor y = widened(x);
  for (int axis = 0; axis < rank; ++axis) {
    y = interpolated_along(y, axis + 2, space[axis], options.align_corners);
  }
  return rounded_like(y, x);
}

}  // namespace

Tensor upsample_nearest(const Tensor& x, const UpsampleOptions& options) {
  constexpr const char* function = "upsample_nearest";
  const Shape in = spatial_sizes(function, x), out = output_space(function, in, options);
  const auto divides = [](int64_t a, int64_t b) { return b % a == 0; };
  if (std::equal(in.begin(), in.end(), out.begin(), divides)) return repeated_pixels(x, out);
  Tensor y = x;
  for (int axis = 0; axis < in.rank(); ++axis) {
    std::vector<int64_t> indices;
    for (int64_t i = 0; i < out[axis]; ++i) indices.push_back(i * in[axis] / out[axis]);
    y = picked(y, axis + 2, indices);
  }
  return y;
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
