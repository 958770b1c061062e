// Which inputs each output of a Resize takes, and with what weights, is worked out on the host.

#include "ferry/resampling.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "onnx/lowering.hpp"
#include "tensor/ops/resampling.hpp"

namespace ferry::onnx {
namespace {

constexpr double longest_axis = 1 << 24;

/// What becomes of one axis.
struct Stretch {
  int64_t in, out;
  double length;              ///< `out` before it is rounded.
  double start = 0, end = 1;  ///< The part that tf_crop_and_resize takes.
  std::optional<float> stated_scale = {};

  double scale() const { return length / static_cast<double>(in); }
};

struct Method {
  std::string mode, transformation = "asymmetric", rounding;
  double cubic_a = -0.75, outside_value = 0;
  bool excludes_outside = false, antialiases = false;

  /// A file's 1.2 is a little more than that. Runtimes divide in f32, where 6 / 1.2 is still 5, and
  /// not the 4.9999998 that would make another element the nearest.
  double unscaled(const Stretch& axis, double place) const {
    if (mode == "nearest" && axis.stated_scale)
      return static_cast<float>(place) / *axis.stated_scale;
    // Multiplied first, so that a place which should be whole is.
    return place * static_cast<double>(axis.in) / axis.length;
  }

  /// Where in the input an output lies.
  double source(const Stretch& axis, double place) const {
    const auto in = static_cast<double>(axis.in), out = static_cast<double>(axis.out);
    if (transformation == "asymmetric") return unscaled(axis, place);
    if (transformation == "tf_half_pixel_for_nn") return unscaled(axis, place + 0.5);
    if (transformation == "align_corners") return out > 1 ? place * (in - 1) / (out - 1) : 0;
    if (transformation == "tf_crop_and_resize") {
      const double span = (axis.end - axis.start) * (in - 1);
      return axis.start * (in - 1) + (out > 1 ? place * span / (out - 1) : span / 2);
    }
    if (transformation == "pytorch_half_pixel" && out == 1) return 0;
    const double source = unscaled(axis, place + 0.5) - 0.5;
    if (transformation != "half_pixel_symmetric") return source;
    return source + in / 2 * (1 - out / static_cast<float>(axis.length));
  }

  /// Until opset 11 there was no choice of rounding.
  double nearest(const Stretch& axis, double place) const {
    if (rounding == "round_prefer_floor") return std::ceil(place - 0.5);
    if (rounding == "round_prefer_ceil") return std::floor(place + 0.5);
    const bool goes_up = rounding.empty() ? axis.scale() < 1 : rounding == "ceil";
    return goes_up ? std::ceil(place) : std::floor(place);
  }

  double weight(double distance) const {
    const double d = std::abs(distance);
    if (mode == "linear") return std::max(1 - d, 0.0);
    if (d <= 1) return ((cubic_a + 2) * d - (cubic_a + 3)) * d * d + 1;
    return d < 2 ? cubic_a * (((d - 5) * d + 8) * d - 4) : 0;
  }
};

std::vector<double> sources_of(const Method& method, const Stretch& stretch) {
  std::vector<double> sources;
  for (int64_t i = 0; i < stretch.out; ++i) sources.push_back(method.source(stretch, i));
  return sources;
}

AxisTaps taps_for(const Method& method, int axis, const Stretch& stretch) {
  const double narrowing = method.antialiases ? std::min(stretch.scale(), 1.0) : 1;
  const bool is_nearest = method.mode == "nearest";
  const double reach = std::ceil((method.mode == "cubic" ? 2 : 1) / narrowing);
  const auto last = static_cast<double>(stretch.in - 1);
  AxisTaps along{axis, is_nearest ? 1 : 2 * static_cast<int64_t>(reach), {}};
  for (const double source : sources_of(method, stretch)) {
    const double first =
        is_nearest ? method.nearest(stretch, source) : std::floor(source) - reach + 1;
    for (int64_t tap = 0; tap < along.taps; ++tap) {
      const double place = first + static_cast<double>(tap), inside = std::clamp(place, 0.0, last);
      const bool is_excluded = method.excludes_outside && place != inside;
      along.positions.push_back(static_cast<int32_t>(inside));
      if (!is_nearest)
        along.weights.push_back(is_excluded ? 0 : method.weight((place - source) * narrowing));
    }
    if (is_nearest) continue;
    const std::span own = std::span(along.weights).last(along.taps);
    const double total = std::accumulate(own.begin(), own.end(), 0.0);
    for (double& weight : own) weight /= total;
  }
  return along;
}

Tensor resized(const Call& call, const std::vector<Stretch>& stretches, const Method& method) {
  Tensor x = call[0];
  const DType dtype = x.dtype();
  const bool rounds = method.mode != "nearest" && !is_floating(dtype);
  if (rounds) x = x.to(size_of(dtype) >= 4 ? DType::f64 : DType::f32);
  std::vector<AxisTaps> axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Stretch& stretch = stretches[axis];
    if (stretch.in == 0 || (stretch.scale() == 1 && stretch.start == 0 && stretch.end == 1))
      continue;
    expect(stretch.in <= INT32_MAX, "at most {} positions along axis {}, found {}", INT32_MAX, axis,
           stretch.in);
    if (stretch.out == 0) {
      x = slice(x, axis, {0, 0});
    } else {
      axes.push_back(taps_for(method, axis, stretch));
    }
  }
  x = resampled(x, axes);
  for (const AxisTaps& along : axes) {
    if (method.transformation != "tf_crop_and_resize") break;
    const Stretch& stretch = stretches[along.axis];
    const Tensor places(sources_of(method, stretch), {stretch.out});
    const Tensor is_inside = call.placed((places >= 0) & (places <= stretch.in - 1));
    x = where(along_axis(is_inside, x, along.axis), x, filled(x, {}, method.outside_value));
  }
  if (rounds) {
    const core::IntegerRange range = core::range_of(dtype);
    x = clip(round(x), range.lowest, range.highest);
  }
  return x.to(dtype);
}

Stretch stretch_to(int64_t in, double length, double rounded) {
  expect(length >= 0 && length <= longest_axis && (in > 0 || length == 0),
         "a new size from 0 to {} for an axis of size {}, found {}", longest_axis, in, length);
  return {in, static_cast<int64_t>(rounded), length};
}

/// Runtimes multiply in f32, in which 10 * 0.7 is 7.
Stretch stretch_by(int64_t in, double scale) {
  const float length = static_cast<float>(in) * static_cast<float>(scale);
  Stretch stretch = stretch_to(in, static_cast<double>(in) * scale, std::floor(length));
  stretch.stated_scale = static_cast<float>(scale);
  return stretch;
}

std::vector<Stretch> unchanged(const Shape& shape) {
  std::vector<Stretch> stretches;
  for (const int64_t size : shape) stretches.push_back({size, size, static_cast<double>(size)});
  return stretches;
}

/// Upsample, and Resize in opset 10.
Lowering prepare_upsample(Attributes& attributes) {
  const Method method = {attributes.choice("mode", {"nearest", "linear"})};
  const auto stored = attributes.opset() < 9 ? attributes.reals("scales") : std::vector<double>();
  return [=](const Call& call) {
    const std::vector<double> scales = call.has(1) ? call.reals(1) : stored;
    std::vector<Stretch> stretches = unchanged(call.shape(0));
    expect(scales.size() == stretches.size(), "{} scales, found {}", stretches.size(),
           scales.size());
    for (size_t i = 0; i < scales.size(); ++i)
      stretches[i] = stretch_by(stretches[i].in, scales[i]);
    return resized(call, stretches, method);
  };
}

class Resize {
 public:
  explicit Resize(Attributes& attributes)
      : method_{attributes.choice("mode", {"nearest", "linear", "cubic"}),
                attributes.choice(
                    "coordinate_transformation_mode",
                    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                     "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
                attributes.choice("nearest_mode",
                                  {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
                attributes.real("cubic_coeff_a", -0.75),
                attributes.real("extrapolation_value", 0),
                attributes.flag("exclude_outside"),
                attributes.flag("antialias")},
        policy_(attributes.choice("keep_aspect_ratio_policy",
                                  {"stretch", "not_larger", "not_smaller"})),
        axes_(attributes.integers("axes")),
        needs_whole_sizes_(attributes.opset() < 18 && !attributes.is_from_pytorch() &&
                           method_.transformation == "align_corners") {}

  Results operator()(const Call& call) const {
    const Tensor x = call[0];
    const Integers axes = axes_.empty() ? axes_from(0, x.rank()) : axes_of(x, axes_);
    const std::vector<double> scales = call.reals(2), sizes = call.reals(3);
    expect(scales.size() + sizes.size() == axes.size() && (scales.empty() || sizes.empty()),
           "{} scales or as many sizes, found {} and {}", axes.size(), scales.size(), sizes.size());
    std::vector<Stretch> stretches = unchanged(x.shape());
    for (size_t i = 0; i < axes.size(); ++i) {
      Stretch& stretch = stretches[axes[i]];
      if (sizes.empty()) {
        stretch = stretch_by(stretch.in, scales[i]);
        expect(!needs_whole_sizes_ || static_cast<float>(stretch.length) == stretch.out,
               "a whole size to align corners with, found {:g}. Before opset 18, ONNX's tests and "
               "its runtimes disagree on what that means. Export with sizes, or a later opset",
               stretch.length);
      } else {
        const double length =
            policy_ == "stretch" ? sizes[i] : common_scale(x, axes, sizes) * stretch.in;
        stretch = stretch_to(stretch.in, length, std::round(length));
      }
    }
    if (method_.transformation == "tf_crop_and_resize") crop(stretches, axes, call.reals(1));
    return resized(call, stretches, method_);
  }

 private:
  double common_scale(const Tensor& x, const Integers& axes,
                      const std::vector<double>& sizes) const {
    std::vector<double> scales;
    for (size_t i = 0; i < axes.size(); ++i) scales.push_back(sizes[i] / x.size(axes[i]));
    return policy_ == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
  }

  static void crop(std::vector<Stretch>& stretches, const Integers& axes,
                   const std::vector<double>& region) {
    const auto is_tame = [](double bound) { return std::abs(bound) <= longest_axis; };
    expect(region.size() == 2 * axes.size() && std::ranges::all_of(region, is_tame),
           "a region of {} finite numbers", 2 * axes.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      stretches[axes[i]].start = region[i];
      stretches[axes[i]].end = region[i + axes.size()];
    }
  }

  Method method_;
  std::string policy_;
  Integers axes_;
  bool needs_whole_sizes_;  ///< PyTorch is known to mean what the later opsets do.
};

Lowering prepare_resize(Attributes& attributes) {
  return attributes.opset() < 11 ? prepare_upsample(attributes) : Resize(attributes);
}

Lowering prepare_grid_sample(Attributes& attributes) {
  const std::string mode =
      attributes.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string padding = attributes.choice("padding_mode", {"zeros", "border", "reflection"});
  const GridSampleOptions options = {padding == "zeros"    ? PaddingMode::zeros
                                     : padding == "border" ? PaddingMode::border
                                                           : PaddingMode::reflection,
                                     attributes.flag("align_corners"),
                                     mode == "nearest"         ? GridSampleMode::nearest
                                     : mode.ends_with("cubic") ? GridSampleMode::cubic
                                                               : GridSampleMode::linear};
  return [=](const Call& call) { return grid_sample(call[0], call[1], options).to(call.dtype(0)); };
}

// Not a matmul, which half precision would round: a grid has more points than a half has values.
Lowering prepare_affine_grid(Attributes& attributes) {
  return [aligns_corners = attributes.flag("align_corners")](const Call& call) {
    const Shape size = checked_shape(call.integers(1));
    const int axes = size.rank() - 2;
    expect((axes == 2 || axes == 3) && call.shape(0) == Shape{size[0], axes, axes + 1},
           "theta of [batch, 2, 3] or [batch, 3, 4] to fit the size {}, found shape {}", size,
           call.shape(0));
    const Tensor theta =
        reshape(call[0], joined(joined({size[0]}, repeated(axes, 1)), {axes, axes + 1}));
    Tensor grid = select(theta, -1, axes);
    // The last axis is x, which is theta's first column.
    for (int column = 0; column < axes; ++column) {
      const int64_t count = size[size.rank() - 1 - column];
      const Tensor steps = (2 * call.positions(count, column + 2) + 1 - count).to(theta.dtype());
      const int64_t span = std::max<int64_t>(aligns_corners ? count - 1 : count, 1);
      grid = grid + select(theta, -1, column) * (steps / span);
    }
    return grid;
  };
}

}  // namespace

Operators resampling_operators() {
  return {
      {"AffineGrid", 20, "xh", prepare_affine_grid},
      {"GridSample", 16, "xx", prepare_grid_sample},
      {"Resize", 10, "xHHH", prepare_resize},
      {"Upsample", 7, "xH", prepare_upsample},
  };
}

}  // namespace ferry::onnx
