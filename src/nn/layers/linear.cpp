// Dense, Bilinear and Scale.

#include "ferry/autocast.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/layers.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "ir/layout.hpp"
#include "nn/layer_support.hpp"
#include "tensor/ops/products.hpp"
#include "tensor/ops/promotion.hpp"

namespace ferry {
namespace {

template <class Layer>
std::string describe(const char* name, const std::string& sizes, const Layer& layer) {
  return Description(name, sizes)
      .activation(layer.activation)
      .note(!layer.bias.has_value(), "no bias")
      .text();
}

Shape leading_axes(const Tensor& x) { return core::subshape(x.shape(), 0, x.rank() - 1); }

/// Its products are in the dtype of the layer's own, `y`.
Tensor with_update(const Tensor& y, const Tensor& x, const std::optional<LowRankUpdate>& lora) {
  if (!lora) return y;
  const Tensor low = affine_map(x, lora->a.value().to(y.dtype()), {}) * lora->scale;
  return y + affine_map(low, lora->b.value().to(y.dtype()), {});
}

}  // namespace

Dense::Dense(int64_t in, int64_t out, const DenseOptions& options)
    : weight(initial_weight(fmt::format("Dense({}, {})", in, out), options.init, {out, in})),
      activation(options.activation) {
  if (options.bias) bias = zero_bias(weight, out);
}

Tensor Dense::operator()(const Tensor& x) const {
  if (!quantized) return with_weight(x, weight);
  const LayerScope scope(*this);
  check_last_axis(*this, x, quantized->columns);
  const Tensor factor =
      x.to(quantized->dtype == DType::f32 ? Autocast::current() : quantized->dtype);
  const Tensor product = quantized_product(factor, *quantized);
  const Tensor y = (bias.has_value() ? product + bias : product).to(factor.dtype());
  return activation(with_update(y, x, lora));
}

Tensor Dense::with_weight(const Tensor& x, const Tensor& other) const {
  const LayerScope scope(*this);
  if (other.shape() != weight_shape(*this)) {
    refuse(description(),
           fmt::format("a weight of shape {}, found {}", weight_shape(*this), other.shape()));
  }
  check_last_axis(*this, x, other.size(1));
  return activation(with_update(affine_map(x, other, value_if_any(bias)), x, lora));
}

std::string Dense::description() const {
  const Shape shape = weight_shape(*this);
  return describe("Dense", fmt::format("{}, {}", shape[1], shape[0]), *this);
}

Bilinear::Bilinear(int64_t in1, int64_t in2, int64_t out, const DenseOptions& options)
    : weight(initial_weight(fmt::format("Bilinear({}, {}, {})", in1, in2, out), options.init,
                            {out, in1, in2})),
      activation(options.activation) {
  if (options.bias) bias = zero_bias(weight, out);
}

Tensor Bilinear::operator()(const Tensor& a, const Tensor& b) const {
  const LayerScope scope(*this);
  const int64_t out = weight.size(0), in1 = weight.size(1), in2 = weight.size(2);
  check_last_axis(*this, a, in1);
  check_last_axis(*this, b, in2);
  if (leading_axes(a) != leading_axes(b)) {
    refuse(description(), fmt::format("two inputs with the same batch axes, found shapes {} and {}",
                                      a.shape(), b.shape()));
  }
  const Tensor factor = as_factor(b, weight);
  const Tensor matrix = transpose(reshape(weight, {out * in1, in2})).to(factor.dtype());
  const Tensor rows = reshape(matmul_with(factor, matrix, {.is_wide = true}),
                              core::joined(leading_axes(b), {out, in1}));
  const Tensor y = sum(rows * unsqueeze(a.to(rows.dtype()), -2), {.axis = -1});
  return activation((bias.has_value() ? y + bias : y).to(factor.dtype()));
}

std::string Bilinear::description() const {
  return describe("Bilinear",
                  fmt::format("{}, {}, {}", weight.size(1), weight.size(2), weight.size(0)), *this);
}

Scale::Scale(const Shape& features, const ScaleOptions& options)
    : weight(initial_weight(fmt::format("Scale({})", braced(features)), options.init, features)),
      activation(options.activation) {
  if (options.bias) bias = Param(zeros_like(weight));
}

Tensor Scale::operator()(const Tensor& x) const {
  const LayerScope scope(*this);
  if (core::broadcast_shapes(x.shape(), weight.shape()) != x.shape()) {
    refuse_last_axes(description(), x.shape(), weight.shape());
  }
  const bool stays_narrow = x.dtype() == Autocast::current() && weight.dtype() == DType::f32;
  const DType dtype = stays_narrow ? x.dtype() : promoted(x.dtype(), weight.dtype());
  const Tensor y = weight * x.to(core::compute_type(dtype));
  return activation((bias.has_value() ? y + bias : y).to(dtype));
}

std::string Scale::description() const {
  const Shape features = weight.shape();
  return describe("Scale", features.rank() == 1 ? fmt::to_string(features[0]) : braced(features),
                  *this);
}

}  // namespace ferry
