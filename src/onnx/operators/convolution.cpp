// Convolutions and pools.

#include <algorithm>

#include "base/arithmetic.hpp"
#include "ferry/pooling.hpp"
#include "onnx/lowering.hpp"
#include "tensor/ops/pooling.hpp"

namespace ferry::onnx {
namespace {

Shape space_of(const Shape& x) {
  expect(x.rank() >= 3 && x.rank() <= 5,
         "[batch, channels] and one to three spatial axes, found shape {}", x);
  return core::spatial_part(x);
}

/// A list with a number for each of `count` axes, or else that many defaults.
Shape per_axis(const char* name, const Integers& given, int count, int64_t otherwise) {
  if (given.empty()) return repeated(count, otherwise);
  expect(std::ssize(given) == count, "{} numbers in {}, found {}", count, name, given.size());
  return given;
}

/// The attributes that they all share.
struct WindowAttributes {
  explicit WindowAttributes(Attributes& attributes)
      : auto_pad(attributes.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})),
        kernel(attributes.sizes("kernel_shape", 1)),
        strides(attributes.sizes("strides", 1)),
        dilations(attributes.sizes("dilations", 1)),
        pads(attributes.sizes("pads", 0)) {}

  std::string auto_pad;
  Integers kernel, strides, dilations, pads;
};

/// Those, for one input.
struct Windows {
  Windows(const WindowAttributes& given, const Shape& x, const Shape& window)
      : space(space_of(x)),
        size(window),
        stride(per_axis("strides", given.strides, rank(), 1)),
        dilation(per_axis("dilations", given.dilations, rank(), 1)),
        is_same(given.auto_pad.starts_with("SAME")),
        has_odd_pad_last(given.auto_pad == "SAME_UPPER") {
    expect(size.rank() == rank() && (given.kernel.empty() || size == Shape(given.kernel)),
           "a kernel_shape that fits the input {} and the window {}", x, size);
    for (int axis = 0; axis < rank(); ++axis) {
      expect(std::max(space[axis], size[axis]) <= 4 * Attributes::largest_size,
             "spatial sizes up to 2^32, found {} and {}", space, size);
    }
    const Shape ends =
        per_axis("pads", given.auto_pad == "NOTSET" ? given.pads : Integers(), 2 * rank(), 0);
    for (int axis = 0; axis < rank(); ++axis) pad = joined(pad, {ends[axis], ends[axis + rank()]});
  }

  int rank() const { return space.rank(); }
  int64_t extent(int axis) const { return (size[axis] - 1) * dilation[axis] + 1; }

  /// A negative total is all at the end.
  void share_pad(int axis, int64_t total) {
    const int64_t shared = std::max<int64_t>(total, 0);
    pad[2 * axis] = has_odd_pad_last ? shared / 2 : shared - shared / 2;
    pad[2 * axis + 1] = total - pad[2 * axis];
  }

  Shape space, size, stride, dilation;
  Shape pad;  ///< The begin and the end of each axis in turn.
  bool is_same, has_odd_pad_last;
};

Windows sliding(const WindowAttributes& given, const Shape& x, const Shape& window) {
  Windows windows(given, x, window);
  for (int axis = 0; windows.is_same && axis < windows.rank(); ++axis) {
    const int64_t size = windows.space[axis], stride = windows.stride[axis];
    const int64_t reach = (core::ceil_div(size, stride) - 1) * stride + windows.extent(axis);
    windows.share_pad(axis, std::max<int64_t>(reach - size, 0));
  }
  return windows;
}

Epilogue epilogue_of(const Call& call) { return {call[2], !call.is_rounded()}; }

Lowering prepare_conv(Attributes& attributes) {
  return [geometry = conv_geometry(attributes)](const Call& call) {
    const Tensor weight = call[1];
    return conv_with(as_factor(call[0], weight), weight, geometry(call.shape(0), weight.shape()),
                     epilogue_of(call));
  };
}

Lowering prepare_conv_transpose(Attributes& attributes) {
  const WindowAttributes given(attributes);
  const Integers extra = attributes.sizes("output_padding", 0);
  const Integers wanted = attributes.sizes("output_shape", 1);
  return [=, groups = attributes.integer("group", 1)](const Call& call) {
    const Tensor weight = call[1];
    Windows windows(given, call.shape(0), space_of(weight.shape()));
    const int rank = windows.rank();
    const Shape outpad = per_axis("output_padding", extra, rank, 0);
    // Some exporters give the batch and channels too.
    const Integers space(wanted.begin() + (std::ssize(wanted) == rank + 2 ? 2 : 0), wanted.end());
    for (int axis = 0; (windows.is_same || !space.empty()) && axis < rank; ++axis) {
      const int64_t size = windows.space[axis], stride = windows.stride[axis];
      const int64_t whole = stride * (size - 1) + outpad[axis] + windows.extent(axis);
      windows.share_pad(axis, whole - per_axis("output_shape", space, rank, size * stride)[axis]);
    }
    return conv_transpose_with(
        as_factor(call[0], weight), weight,
        {windows.stride, Padding(windows.pad), outpad, windows.dilation, groups},
        epilogue_of(call));
  };
}

class Pool {
 public:
  explicit Pool(Attributes& attributes)
      : given_(attributes),
        ceil_mode_(attributes.flag("ceil_mode") && given_.auto_pad == "NOTSET") {
    attributes.require("kernel_shape");
  }

  /// ONNX Runtime rounds the count of windows towards zero, so one that overhangs its padded input
  /// by less than a stride still counts. Models that take pictures of any size rely on that.
  Windows windows(const Tensor& x) const {
    Windows windows = sliding(given_, x.shape(), given_.kernel);
    for (int axis = 0; axis < windows.rank() && !ceil_mode_; ++axis) {
      const int64_t padded =
          windows.space[axis] + windows.pad[2 * axis] + windows.pad[2 * axis + 1];
      const int64_t overhang = windows.extent(axis) - padded;
      if (overhang <= 0 || overhang >= windows.stride[axis] || padded == 0) continue;
      windows.size[axis] = core::ceil_div(padded, windows.dilation[axis]);
      windows.stride[axis] = padded;
    }
    return windows;
  }
  PoolOptions options(const Windows& windows) const {
    return {windows.stride, Padding(windows.pad), windows.dilation, ceil_mode_};
  }

 private:
  WindowAttributes given_;
  bool ceil_mode_;
};

/// [batch, channels, windows..., taps], with zeros outside the input.
Tensor taps_of(const Tensor& x, const Windows& windows, const PoolOptions& options) {
  const Tensor all = pool_windows(x, windows.size, options);
  const Shape taps = subshape(all.shape(), x.rank(), all.rank());
  return reshape(all, joined(subshape(all.shape(), 0, x.rank()), {taps.elements()}));
}

/// Where in the whole of `x` each window's first maximum lies.
Tensor places_of_maxima(const Tensor& x, const Tensor& maxima, const Windows& windows,
                        const PoolOptions& options, bool is_column_major) {
  Shape order = core::row_major_order(x.rank());
  for (int axis = 2; is_column_major && axis < x.rank(); ++axis) order[axis] = x.rank() + 1 - axis;
  const Tensor places =
      permute(reshape(positions(x, x.elements()), core::picked(x.shape(), order)), order);
  const Tensor values = taps_of(x, windows, options);
  const Tensor candidates = taps_of(places + 1, windows, options) - 1;
  const Tensor wins = ((values == unsqueeze(maxima, -1)) | isnan(values)) & (candidates >= 0);
  const Tensor first = argmax(wins.to(DType::i32), {.axis = -1, .keep_axes = true});
  return squeeze(take_along_axis(candidates, first, -1), -1);
}

Lowering prepare_max_pool(Attributes& attributes) {
  const bool is_column_major = attributes.flag("storage_order"), finds = attributes.has_output(1);
  return [=, pool = Pool(attributes)](const Call& call) -> Results {
    const Tensor x = call[0];
    const Windows windows = pool.windows(x);
    const Tensor y = max_pool(x, windows.size, pool.options(windows));
    if (!finds) return y;
    return {y, places_of_maxima(x, y, windows, pool.options(windows), is_column_major)};
  };
}

Lowering prepare_average_pool(Attributes& attributes) {
  const bool counts_pad = attributes.flag("count_include_pad");
  const Integers dilations = attributes.integers("dilations");
  // Runtimes divide a window that is cut short by what is left of it, and ONNX's test of these
  // three together by the whole.
  if (counts_pad && attributes.flag("ceil_mode") &&
      std::ranges::count(dilations, 1) != std::ssize(dilations)) {
    attributes.refuse("with dilations, ceil_mode and count_include_pad together");
  }
  return [=, pool = Pool(attributes)](const Call& call) {
    const Tensor x = call[0];
    const Windows windows = pool.windows(x);
    const auto means = [&](const Tensor& of) {
      return mean_pool(of, windows.size, pool.options(windows));
    };
    if (counts_pad || windows.pad == repeated(2 * windows.rank(), 0)) return means(x);
    const Tensor shares = means(widened(ones(joined({1, 1}, windows.space), x.dtype())));
    return rounded_like(means(widened(x)) / call.placed(shares), x);
  };
}

Lowering prepare_lp_pool(Attributes& attributes) {
  const int64_t p = attributes.has("p") ? attributes.count("p") : 2;
  return [=, pool = Pool(attributes)](const Call& call) {
    const Tensor x = call[0];
    const Windows windows = pool.windows(x);
    // A window that the ceiling mode cuts short is summed as it is, and not scaled up.
    const Tensor powers = pool_windows(pow(abs(x), p), windows.size, pool.options(windows));
    const Tensor sums = sum(powers, {.axis = axes_from(x.rank(), powers.rank())});
    return root_of_powers(sums, static_cast<double>(p));
  };
}

template <Tensor (*f)(const Tensor&, const ReduceOptions&)>
Results global_pool(const Call& call) {
  return f(call[0], {.axis = axes_from(2, call.shape(0).rank()), .keep_axes = true});
}

Lowering prepare_col2im(Attributes& attributes) {
  return [given = WindowAttributes(attributes)](const Call& call) {
    const Windows windows(given, joined({1, 1}, call.integers(1)), call.integers(2));
    return fold(call[0], windows.space, windows.size,
                {windows.stride, windows.pad, windows.dilation});
  };
}

}  // namespace

std::function<ConvGeometry(const Shape&, const Shape&)> conv_geometry(Attributes& attributes) {
  return [given = WindowAttributes(attributes), groups = attributes.integer("group", 1)](
             const Shape& x, const Shape& weight) -> ConvGeometry {
    const Windows windows = sliding(given, x, space_of(weight));
    return {windows.stride, Padding(windows.pad), windows.dilation, groups};
  };
}

Operators convolution_operators() {
  return {
      {"AveragePool", 1, "x", prepare_average_pool},
      {"Col2Im", 18, "xhh", prepare_col2im},
      {"Conv", 1, "xwW", prepare_conv},
      {"ConvTranspose", 1, "xwW", prepare_conv_transpose},
      {"GlobalAveragePool", 1, "x", plain<global_pool<mean>>},
      {"GlobalMaxPool", 1, "x", plain<global_pool<max>>},
      {"LpPool", 2, "x", prepare_lp_pool},
      {"MaxPool", 1, "x", prepare_max_pool, 2},
  };
}

}  // namespace ferry::onnx
