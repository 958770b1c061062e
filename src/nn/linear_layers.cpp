// Dense and Conv.

#include "base/format.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/layers.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "nn/channels.hpp"
#include "tensor/placement.hpp"

namespace ferry {
namespace {

Tensor initial_weight(const char* layer, const Init& init, const Shape& shape) {
  Tensor weight = init(shape);
  if (weight.shape() != shape || !is_floating(weight.dtype())) {
    throw ShapeError(
        fmt::format("{}: expected init to give floating-point weights of shape {}, found {} {}.",
                    layer, shape, weight.dtype(), weight.shape()));
  }
  return weight;
}

Param zero_bias(const Tensor& weight) {
  return Param(zeros({weight.size(0)}, weight.dtype()).to(weight.device()));
}

std::string describe_conv(const Shape& kernel, int64_t in, int64_t out) {
  return fmt::format("Conv({{{}}}, {}, {})", fmt::join(kernel.begin(), kernel.end(), ", "), in,
                     out);
}

void check_dense_input(const Shape& weight, const Shape& x) {
  if (x.rank() > 0 && x[x.rank() - 1] == weight[1]) return;
  std::string remedy = "Give it [batch, features].";
  if (x.rank() > 0) {
    remedy =
        fmt::format("{}, or build the layer with {} inputs.",
                    x.rank() > 2 ? "Flatten the input" : "Put the features last", x[x.rank() - 1]);
  }
  throw ShapeError(
      fmt::format("Dense({0}, {1}): expected a last axis of size {0}, found shape {2}. {3}",
                  weight[1], weight[0], x, remedy));
}

void check_conv_input(const Shape& weight, int64_t groups, const Shape& x) {
  const int64_t in = weight[1] * groups;
  if (x.rank() == weight.rank() && x[1] == in) return;
  const Shape kernel(std::vector<int64_t>(weight.begin() + 2, weight.end()));
  const std::string remedy =
      x.rank() == weight.rank()
          ? fmt::format("Put the channels second, or build the layer with {} inputs.", x[1])
          : "One sample needs a batch axis, and one channel a channel axis: see unsqueeze.";
  throw ShapeError(fmt::format("{}: expected [batch, {}] and {} spatial axes, found shape {}. {}",
                               describe_conv(kernel, in, weight[0]), in, kernel.rank(), x, remedy));
}

}  // namespace

Dense::Dense(int64_t in, int64_t out, const DenseOptions& options)
    : activation(options.activation) {
  if (in < 0 || out < 0) {
    throw ShapeError(fmt::format("Dense({}, {}): a size is negative.", in, out));
  }
  weight = Param(initial_weight("Dense", options.init, {out, in}));
  if (options.bias) bias = zero_bias(weight);
}

Tensor Dense::operator()(const Tensor& x) const {
  check_dense_input(weight.shape(), x.shape());
  const Tensor y = matmul(x.to(weight.dtype()), transpose(weight));
  return activation(bias.has_value() ? y + bias : y);
}

Conv::Conv(const Shape& kernel, int64_t in, int64_t out, const ConvOptions& options)
    : activation(options.activation),
      geometry{.stride = options.stride,
               .pad = options.pad,
               .dilation = options.dilation,
               .groups = options.groups} {
  const auto require = [&](bool holds, const std::string& expectation) {
    if (holds) return;
    throw ShapeError(fmt::format("{}: expected {}.", describe_conv(kernel, in, out), expectation));
  };
  require(kernel.rank() >= 1 && kernel.rank() <= 3, "one to three kernel sizes");
  require(in > 0 && out > 0, "at least one input and one output channel");
  require(options.groups > 0 && in % options.groups == 0 && out % options.groups == 0,
          fmt::format("a number of groups that divides both numbers of channels, found {}",
                      options.groups));
  Shape shape = {out, in / options.groups};
  for (const int64_t taps : kernel) {
    require(taps > 0, "kernel sizes of at least 1");
    shape.push_back(taps);
  }
  weight = Param(channels_last(initial_weight("Conv", options.init, shape)));
  if (options.bias) bias = zero_bias(weight);
}

Tensor Conv::operator()(const Tensor& x) const {
  check_conv_input(weight.shape(), geometry.groups, x.shape());
  const Tensor y = conv(x.to(weight.dtype()), weight, geometry);
  return activation(bias.has_value() ? y + per_channel(bias, y) : y);
}

}  // namespace ferry
