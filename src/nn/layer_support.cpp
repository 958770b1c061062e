#include "nn/layer_support.hpp"

#include <algorithm>

#include "ferry/autocast.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/ops/products.hpp"

namespace ferry {

std::string braced(const Shape& sizes) {
  return fmt::format("{{{}}}", fmt::join(sizes.begin(), sizes.end(), ", "));
}

Description::Description(std::string_view name, std::string_view sizes)
    : text_(fmt::format("{}({}", name, sizes)) {}

Description& Description::activation(const Activation& f) {
  const std::string name = f.description();
  return note(name != "identity", name);
}

Description& Description::option(std::string_view name, const PerAxis& value, int64_t usual) {
  const Shape& values = value.values();
  const bool is_usual = std::count(values.begin(), values.end(), usual) == values.rank();
  return note(
      !is_usual,
      fmt::format("{} {}", name, values.rank() == 1 ? fmt::to_string(values[0]) : braced(values)));
}

Description& Description::pad(const Padding& pad) {
  return note(pad.is_same(), "same pad").option("pad", pad, 0);
}

Description& Description::note(bool applies, std::string_view text) {
  if (applies) text_.append(", ").append(text);
  return *this;
}

void refuse(std::string_view layer, std::string_view expectation) {
  throw ShapeError(LayerScope::with_path(fmt::format("{}: expected {}.", layer, expectation)));
}

void refuse_last_axis(std::string_view layer, const Shape& x, int64_t size) {
  std::string remedy = "Give it [batch, features]";
  if (x.rank() > 0) {
    remedy =
        fmt::format("{}, or build the layer with {} inputs",
                    x.rank() > 3 ? "Flatten the input" : "Put the features last", x[x.rank() - 1]);
  }
  refuse(layer, fmt::format("a last axis of size {}, found shape {}. {}", size, x, remedy));
}

void refuse_last_axes(std::string_view layer, const Shape& x, const Shape& sizes) {
  if (sizes.rank() == 1) refuse_last_axis(layer, x, sizes[0]);
  refuse(layer,
         fmt::format("last axes of sizes {}, found shape {}. Put the features last", sizes, x));
}

Shape spatial_sizes(std::string_view layer, const Tensor& x) {
  if (x.rank() < 3 || x.rank() > 5) {
    refuse(layer, fmt::format("[batch, channels] and one to three spatial axes, found shape {}",
                              x.shape()));
  }
  return core::spatial_part(x.shape());
}

void check_probability(std::string_view layer, double p) {
  if (p >= 0 && p <= 1) return;
  throw Error(fmt::format("{}: expected a probability from 0 to 1, found {}.", layer, p));
}

Tensor initial_weight(std::string_view layer, const Init& init, const Shape& shape) {
  if (std::any_of(shape.begin(), shape.end(), [](int64_t size) { return size < 0; })) {
    refuse(layer, "no negative size");
  }
  Tensor weight = init(shape);
  if (weight.shape() != shape || !is_floating(weight.dtype())) {
    refuse(layer, fmt::format("init to give floating-point weights of shape {}, found {} {}", shape,
                              weight.dtype(), weight.shape()));
  }
  return weight;
}

Param zero_bias(const Tensor& weight, int64_t size) { return Param(filled(weight, {size}, 0)); }

Tensor as_factor(const Tensor& x, const Tensor& weight) {
  return x.to(weight.dtype() == DType::f32 ? Autocast::current() : weight.dtype());
}

Tensor affine_map(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor factor = as_factor(x, weight);
  return matmul_with(factor, transpose(weight).to(factor.dtype()), {bias});
}

Tensor filled(const Tensor& like, const Shape& shape, double value) {
  return constant(*Internals::data(like).device, shape, value, like.dtype());
}

Tensor positions(const Tensor& like, int64_t count) {
  return iota(*Internals::data(like).device, core::row_major_layout({count}));
}

Tensor along_axis(const Tensor& values, const Tensor& x, int axis) {
  return reshape(values, core::joined(values.shape(), core::repeated(x.rank() - axis - 1, 1)));
}

std::vector<int64_t> axes_from(int first, int last) {
  std::vector<int64_t> axes;
  for (int axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace ferry
