// Operators that arrange, join, cut and pad.

#include <algorithm>

#include "base/arithmetic.hpp"
#include "ferry/padding.hpp"
#include "ir/expr.hpp"
#include "onnx/lowering.hpp"

namespace ferry::onnx {
namespace {

Lowering prepare_reshape(Attributes& attributes) {
  return [zero_is_a_size = attributes.flag("allowzero")](const Call& call) {
    const Tensor x = call[0];
    Shape shape = call.integers(1);
    for (int axis = 0; axis < shape.rank() && !zero_is_a_size; ++axis) {
      if (shape[axis] == 0) shape[axis] = x.size(axis);
    }
    return reshape(x, shape);
  };
}

Lowering prepare_flatten(Attributes& attributes) {
  return [given = attributes.integer("axis", 1)](const Call& call) {
    const Tensor x = call[0];
    const int axis = given == x.rank() ? x.rank() : axis_of(x, given);
    return reshape(x, {subshape(x.shape(), 0, axis).elements(),
                       subshape(x.shape(), axis, x.rank()).elements()});
  };
}

Lowering prepare_squeeze(Attributes& attributes) {
  return [given = IntegerList(attributes, "axes", 1, 13)](const Call& call) {
    Tensor x = call[0];
    const Shape axes = axes_of(x, given(call));
    for (int axis = x.rank() - 1; axis >= 0; --axis) {
      if (axes.rank() == 0 ? x.size(axis) == 1 : core::contains(axes, axis)) x = squeeze(x, axis);
    }
    return x;
  };
}

Lowering prepare_unsqueeze(Attributes& attributes) {
  return [given = IntegerList(attributes, "axes", 1, 13)](const Call& call) {
    Tensor x = call[0];
    const Integers added = given(call);
    Integers axes = axes_of(x, added, Shape(added).rank());
    std::ranges::sort(axes);
    for (const int64_t axis : axes) x = unsqueeze(x, static_cast<int>(axis));
    return x;
  };
}

Lowering prepare_transpose(Attributes& attributes) {
  return [order = attributes.integers("perm")](const Call& call) {
    return order.empty() ? transpose(call[0]) : permute(call[0], order);
  };
}

Results expand(const Call& call) {
  const Shape wanted = checked_shape(call.integers(1));
  const std::optional<Shape> shape = core::broadcast_shapes(call.shape(0), wanted);
  expect(shape.has_value(), "a shape that broadcasts with {}, found {}", wanted, call.shape(0));
  return broadcast_to(call[0], checked_shape(*shape));
}

Results tile(const Call& call) {
  const Tensor x = call[0];
  const Shape repeats = checked_shape(call.integers(1));
  expect(repeats.rank() == x.rank(), "a count for each axis of {}, found {}", x.shape(), repeats);
  return repeat(x, repeats);
}

Lowering prepare_concat(Attributes& attributes) {
  attributes.require("axis");
  return [axis = attributes.integer("axis", 0)](const Call& call) {
    std::vector<Tensor> parts;
    for (size_t i = 0; i < call.size(); ++i) parts.push_back(call[i]);
    return concatenate(parts, axis_of(parts[0], axis));
  };
}

Lowering prepare_split(Attributes& attributes) {
  const int64_t given = attributes.integer("axis", 0), count = attributes.integer("num_outputs", 0);
  return [=, given_sizes = IntegerList(attributes, "split", 1, 13)](const Call& call) {
    const Tensor x = call[0];
    const int axis = axis_of(x, given);
    const auto parts = static_cast<int64_t>(call.outputs());
    expect(count == 0 || count == parts, "{} outputs, found {}", count, parts);
    Integers sizes = given_sizes(call);
    if (sizes.empty()) {
      const int64_t each = core::ceil_div(x.size(axis), parts);
      for (int64_t left = x.size(axis); std::ssize(sizes) < parts; left -= sizes.back()) {
        sizes.push_back(std::min(each, left));
      }
    }
    return split(x, sizes, axis);
  };
}

Lowering prepare_slice(Attributes& attributes) {
  const IntegerList starts_of(attributes, "starts", 1, 10), ends_of(attributes, "ends", 2, 10),
      given_axes(attributes, "axes", 3, 10);
  return [=](const Call& call) {
    Tensor x = call[0];
    const Integers starts = starts_of(call), ends = ends_of(call), given = given_axes(call);
    const Integers axes = axes_of(x, given.empty() ? axes_from(0, Shape(starts).rank()) : given);
    const Integers steps = call.has(4) ? call.integers(4) : Integers(axes.size(), 1);
    expect(
        starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
        "a start, an end and a step for each of {} axes", axes.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      const auto axis = static_cast<int>(axes[i]);
      // Unlike Python's, a backward slice that starts before the first element takes that one.
      x = slice(x, axis, {std::max(starts[i], -x.size(axis)), ends[i], steps[i]});
    }
    return x;
  };
}

/// Wraps around an axis, or else reflects it, as many times over as the margins need.
Tensor cycled(const Tensor& x, int axis, const Shape& margins, bool wraps) {
  const int64_t size = x.size(axis);
  if (size == 0 || std::max(margins[0], margins[1]) < size) {
    return wraps ? pad_circular(x, margins, {axis}) : pad_reflect(x, margins, {axis});
  }
  const int64_t period = wraps ? size : std::max<int64_t>(2 * size - 2, 1);
  Integers places(margins[0] + size + margins[1]);
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    const int64_t phase = (i + period - margins[0] % period) % period;
    places[i] = phase < size ? phase : period - phase;
  }
  return gather(x, Tensor(places, {places.size()}).to(x.device()), axis);
}

/// Negative amounts cut: before a border is copied, but after a constant is added.
Tensor padded(const Tensor& x, int axis, int64_t before, int64_t after, const std::string& mode,
              const Tensor& value) {
  constexpr int64_t most = Attributes::largest_size;
  expect(std::min(before, after) >= -most && std::max(before, after) <= most &&
             x.size(axis) + before + after >= 0,
         "pads that fit an axis of size {}, found {} and {}", x.size(axis), before, after);
  if (before == 0 && after == 0) return x;
  const auto cut = [&](const Tensor& whole) {
    return slice(whole, axis, {std::max<int64_t>(-before, 0), after < 0 ? after : INT64_MAX});
  };
  const Shape amounts = {std::max<int64_t>(before, 0), std::max<int64_t>(after, 0)};
  if (mode == "edge") return pad_repeat(cut(x), amounts, {axis});
  if (mode != "constant") return cycled(cut(x), axis, amounts, mode == "wrap");
  const auto margin = [&](int side) {
    Shape shape = x.shape();
    shape[axis] = amounts[side];
    return broadcast_to(value, checked_shape(shape));
  };
  return cut(concatenate({margin(0), x, margin(1)}, axis));
}

Lowering prepare_pad(Attributes& attributes) {
  const std::string mode = attributes.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const double old_value = attributes.opset() < 11 ? attributes.real("value", 0) : 0;
  return [=, pads_of = IntegerList(attributes, "pads", 1, 11)](const Call& call) {
    Tensor x = call[0];
    const Integers pads = pads_of(call);
    const Integers axes = call.has(3) ? axes_of(x, call.integers(3)) : axes_from(0, x.rank());
    expect(pads.size() == 2 * axes.size(), "{} pads, found {}", 2 * axes.size(), pads.size());
    // A value that a half would round widens the result.
    const bool is_wide = core::is_half(x.dtype()) &&
                         (call.has(2) ? call[2].dtype() != x.dtype()
                                      : core::rounded_to(x.dtype(), old_value) != old_value);
    if (is_wide) x = widened(x);
    const Tensor value =
        call.has(2) ? reshape(call[2], {}).to(x.dtype()) : filled(x, {}, old_value);
    for (size_t i = 0; i < axes.size(); ++i) {
      x = padded(x, static_cast<int>(axes[i]), pads[i], pads[i + axes.size()], mode, value);
    }
    return x;
  };
}

Lowering prepare_depth_to_space(Attributes& attributes) {
  const bool blocks_first = attributes.choice("mode", {"DCR", "CRD"}) == "DCR";
  return [=, r = attributes.count("blocksize")](const Call& call) {
    const Shape& in = call.shape(0);
    expect(in.rank() == 4, "[batch, channels, height, width], found shape {}", in);
    const int64_t c = in[1] / (r * r);
    const Tensor y =
        blocks_first
            ? permute(reshape(call[0], {in[0], r, r, c, in[2], in[3]}), {0, 3, 4, 1, 5, 2})
            : permute(reshape(call[0], {in[0], c, r, r, in[2], in[3]}), {0, 1, 4, 2, 5, 3});
    return reshape(y, {in[0], c, in[2] * r, in[3] * r});
  };
}

Lowering prepare_space_to_depth(Attributes& attributes) {
  const bool blocks_first = attributes.choice("mode", {"DCR", "CRD"}) == "DCR";
  return [=, r = attributes.count("blocksize")](const Call& call) {
    const Shape& in = call.shape(0);
    expect(in.rank() == 4, "[batch, channels, height, width], found shape {}", in);
    const Tensor blocks = reshape(call[0], {in[0], in[1], in[2] / r, r, in[3] / r, r});
    const Shape order = blocks_first ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4};
    return reshape(permute(blocks, order), {in[0], in[1] * r * r, in[2] / r, in[3] / r});
  };
}

Lowering prepare_triangle(Attributes& attributes) {
  return [is_upper = attributes.flag("upper", true)](const Call& call) {
    const TensorOrNumber k = call.has(1) ? TensorOrNumber(call[1]) : 0;
    return is_upper ? triu(call[0], k) : tril(call[0], k);
  };
}

}  // namespace

Operators shape_operators() {
  return {
      {"Concat", 4, "x*", prepare_concat},
      {"DepthToSpace", 1, "x", prepare_depth_to_space},
      {"Expand", 8, "xh", plain<expand>},
      {"Flatten", 1, "x", prepare_flatten},
      {"Pad", 2, "xHXH", prepare_pad},
      {"Reshape", 5, "xh", prepare_reshape},
      {"Slice", 1, "xHHHH", prepare_slice},
      {"SpaceToDepth", 1, "x", prepare_space_to_depth},
      {"Split", 2, "xH", prepare_split, SIZE_MAX},
      {"Squeeze", 1, "xH", prepare_squeeze},
      {"Tile", 6, "xh", plain<tile>},
      {"Transpose", 1, "x", prepare_transpose},
      {"Trilu", 14, "xX", prepare_triangle},
      {"Unsqueeze", 1, "xH", prepare_unsqueeze},
  };
}

}  // namespace ferry::onnx
