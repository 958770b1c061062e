#include "ferry/layers.hpp"
#include "ir/layout.hpp"
#include "nn/layer_support.hpp"
#include "tensor/ops/products.hpp"
#include "tensor/placement.hpp"

namespace ferry {
namespace {

struct Sizes {
  Shape kernel;
  int64_t in, out;

  std::string text() const { return fmt::format("{}, {}, {}", braced(kernel), in, out); }
};

Sizes sizes_of(const Conv& layer) {
  const Shape weight = layer.weight.shape();
  return {core::spatial_part(weight), weight[1] * layer.geometry.groups, weight[0]};
}

Sizes sizes_of(const ConvTranspose& layer) {
  const Shape weight = layer.weight.shape();
  return {core::spatial_part(weight), weight[0], weight[1] * layer.geometry.groups};
}

/// `whole` and `grouped` are the channels along the weight's first and second axes.
Param initial_kernel(const char* name, const Sizes& sizes, int64_t whole, int64_t grouped,
                     int64_t groups, const Init& init) {
  const std::string layer = Description(name, sizes.text()).text();
  if (sizes.kernel.rank() < 1 || sizes.kernel.rank() > 3)
    refuse(layer, "one to three kernel sizes");
  if (whole < 1 || grouped < 1) refuse(layer, "at least one input and one output channel");
  if (groups < 1 || whole % groups != 0 || grouped % groups != 0) {
    refuse(layer, fmt::format("a number of groups that divides both numbers of channels, found {}",
                              groups));
  }
  for (const int64_t taps : sizes.kernel) {
    if (taps < 1) refuse(layer, "kernel sizes of at least 1");
  }
  const Shape shape = core::joined({whole, grouped / groups}, sizes.kernel);
  return Param(channels_last(initial_weight(layer, init, shape)));
}

template <class Layer>
Description describe(const char* name, const Layer& layer) {
  return Description(name, sizes_of(layer).text())
      .activation(layer.activation)
      .option("stride", layer.geometry.stride, 1)
      .pad(layer.geometry.pad)
      .option("dilation", layer.geometry.dilation, 1)
      .option("groups", layer.geometry.groups, 1)
      .note(!layer.bias.has_value(), "no bias");
}

template <class Layer>
void check_operands(const Layer& layer, const Shape& x, const Shape& weight) {
  if (weight != layer.weight.shape()) {
    refuse(layer.description(),
           fmt::format("a weight of shape {}, found {}", layer.weight.shape(), weight));
  }
  const int64_t in = sizes_of(layer).in;
  if (x.rank() == weight.rank() && x[1] == in) return;
  const std::string remedy =
      x.rank() == weight.rank()
          ? fmt::format("Put the channels second, or build the layer with {} inputs", x[1])
          : "One sample needs a batch axis, and one channel a channel axis: see unsqueeze";
  refuse(layer.description(), fmt::format("[batch, {}] and {} spatial axes, found shape {}. {}", in,
                                          weight.rank() - 2, x, remedy));
}

ConvOptions one_group_each(const Sizes& sizes, ConvOptions options) {
  const std::string layer = Description("DepthwiseConv", sizes.text()).text();
  if (options.groups != 1) refuse(layer, "no groups option, since each input channel is a group");
  if (sizes.in < 1 || sizes.out % sizes.in != 0) {
    refuse(layer, "output channels that are a multiple of the input channels");
  }
  options.groups = sizes.in;
  return options;
}

}  // namespace

Conv::Conv(const Shape& kernel, int64_t in, int64_t out, const ConvOptions& options)
    : weight(initial_kernel("Conv", {kernel, in, out}, out, in, options.groups, options.init)),
      activation(options.activation),
      geometry{options.stride, options.pad, options.dilation, options.groups} {
  if (options.bias) bias = zero_bias(weight, out);
}

Tensor Conv::with_weight(const Tensor& x, const Tensor& other) const {
  const LayerScope scope(*this);
  check_operands(*this, x.shape(), other.shape());
  return activation(conv_with(as_factor(x, other), other, geometry, {value_if_any(bias)}));
}

std::string Conv::description() const { return describe("Conv", *this).text(); }

DepthwiseConv::DepthwiseConv(const Shape& kernel, int64_t in, int64_t out,
                             const ConvOptions& options)
    : Conv(kernel, in, out, one_group_each({kernel, in, out}, options)) {}

ConvTranspose::ConvTranspose(const Shape& kernel, int64_t in, int64_t out,
                             const ConvTransposeOptions& options)
    : weight(initial_kernel("ConvTranspose", {kernel, in, out}, in, out, options.groups,
                            options.init)),
      activation(options.activation),
      geometry{options.stride, options.pad, options.outpad, options.dilation, options.groups} {
  if (options.bias) bias = zero_bias(weight, out);
}

Tensor ConvTranspose::with_weight(const Tensor& x, const Tensor& other) const {
  const LayerScope scope(*this);
  check_operands(*this, x.shape(), other.shape());
  return activation(
      conv_transpose_with(as_factor(x, other), other, geometry, {value_if_any(bias)}));
}

std::string ConvTranspose::description() const {
  return describe("ConvTranspose", *this).option("outpad", geometry.outpad, 0).text();
}

}  // namespace ferry
