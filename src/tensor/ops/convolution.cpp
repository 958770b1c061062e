#include "ferry/convolution.hpp"

#include "base/format.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/ops/geometry.hpp"
#include "tensor/ops/products.hpp"
#include "tensor/ops/promotion.hpp"

namespace ferry {
namespace {

using core::joined;
using core::spatial_part;

void check_channels(const char* function, const Tensor& x, const Tensor& weight, int64_t groups,
                    bool transposed) {
  if (groups < 1 || weight.size(0) % groups != 0) {
    throw ShapeError(fmt::format("{}: {} groups do not divide the first axis of weights {}.",
                                 function, groups, weight.shape()));
  }
  const int64_t expected = transposed ? weight.size(0) : Shape({weight.size(1), groups}).elements();
  if (x.size(1) != expected) {
    throw ShapeError(fmt::format(
        "{}: weights {} in {} group(s) expect {} input channels, found shape {}. The axes are "
        "batch, channels, space.",
        function, weight.shape(), groups, expected, x.shape()));
  }
}

Tensor convolve(core::Convolution op, const Tensor& x, const Tensor& weight, Epilogue epilogue) {
  const DType dtype = product_dtype(x.dtype(), weight.dtype());
  op.is_wide = needs_accumulator(epilogue, dtype);
  const Tensor product = ferry::apply(op, {x.to(dtype), weight.to(dtype)});
  if (epilogue.bias.has_value()) {
    epilogue.bias =
        reshape(epilogue.bias, joined({product.size(1)}, core::repeated(op.spatial_rank(), 1)));
  }
  return finished(product, epilogue, dtype);
}

}  // namespace

Tensor conv(const Tensor& x, const Tensor& weight, const ConvGeometry& options) {
  return conv_with(x, weight, options, {});
}

Tensor conv_transpose(const Tensor& x, const Tensor& weight, const ConvTransposeGeometry& options) {
  return conv_transpose_with(x, weight, options, {});
}

core::Convolution forward_convolution(const Tensor& x, const Tensor& weight,
                                      const ConvGeometry& options) {
  const Shape space = space_of("conv", x, weight.rank() - 2);
  check_channels("conv", x, weight, options.groups, false);
  const Geometry geometry = geometry_of("conv", space, spatial_part(weight.shape()), options.stride,
                                        options.pad, options.dilation);
  const Shape output = joined({x.size(0), weight.size(0)}, window_counts("conv", space, geometry));
  return {core::Direction::forward, x.shape(),         weight.shape(),     output,
          geometry.stride,          geometry.dilation, geometry.pad_begin, options.groups};
}

Tensor conv_with(const Tensor& x, const Tensor& weight, const ConvGeometry& options,
                 const Epilogue& epilogue) {
  return convolve(forward_convolution(x, weight, options), x, weight, epilogue);
}

Tensor conv_transpose_with(const Tensor& x, const Tensor& weight,
                           const ConvTransposeGeometry& options, const Epilogue& epilogue) {
  constexpr const char* function = "conv_transpose";
  const Shape space = space_of(function, x, weight.rank() - 2);
  check_channels(function, x, weight, options.groups, true);
  const Shape outpad = per_axis(function, "outpad", options.outpad, space.rank(), 0);
  Shape result = per_axis(function, "stride", options.stride, space.rank(), 1);
  for (int axis = 0; axis < space.rank(); ++axis) {
    result[axis] = Shape({space[axis], result[axis]}).elements();
  }
  const Geometry geometry = geometry_of(function, result, spatial_part(weight.shape()),
                                        options.stride, options.pad, options.dilation);
  for (int axis = 0; axis < space.rank(); ++axis) {
    const int64_t padding = geometry.pad_begin[axis] + geometry.pad_end[axis];
    if (!options.pad.is_same())
      result[axis] += geometry.extent(axis) - geometry.stride[axis] - padding;
    result[axis] += outpad[axis];
    if (result[axis] < 1) {
      throw ShapeError(fmt::format(
          "{}: along axis {}, an input of size {} and a padding of {} leave {} outputs. Pad less.",
          function, axis + 2, space[axis], padding, result[axis]));
    }
  }
  const Shape input = joined({x.size(0), weight.size(1) * options.groups}, result);
  return convolve({core::Direction::data_gradient, input, weight.shape(), x.shape(),
                   geometry.stride, geometry.dilation, geometry.pad_begin, options.groups},
                  x, weight, epilogue);
}

}  // namespace ferry
