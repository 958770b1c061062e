#pragma once

// What the layers' bodies share: descriptions, checks, first weights and mixed precision.

#include "base/format.hpp"
#include "ferry/activations.hpp"
#include "ferry/convolution.hpp"
#include "ferry/initialisers.hpp"
#include "ferry/quantization.hpp"
#include "tensor/diagnostics/layer_scope.hpp"

namespace ferry {

/// "{3, 3}"
std::string braced(const Shape& sizes);

/// Builds "Conv({3, 3}, 1, 8, relu, stride 2)". Options at their defaults are left out.
class Description {
 public:
  Description(std::string_view name, std::string_view sizes);

  Description& activation(const Activation& f);
  Description& option(std::string_view name, const PerAxis& value, int64_t usual);
  Description& pad(const Padding& pad);
  Description& note(bool applies, std::string_view text);
  std::string text() const { return text_ + ")"; }

 private:
  std::string text_;
};

/// Throws a ShapeError: "LAYER: expected EXPECTATION."
[[noreturn]] void refuse(std::string_view layer, std::string_view expectation);
[[noreturn]] void refuse_last_axis(std::string_view layer, const Shape& x, int64_t size);
[[noreturn]] void refuse_last_axes(std::string_view layer, const Shape& x, const Shape& sizes);

template <class Layer>
void check_last_axis(const Layer& layer, const Tensor& x, int64_t size) {
  if (x.rank() == 0 || x.size(-1) != size) refuse_last_axis(layer.description(), x.shape(), size);
}

/// The sizes after batch and channels. Throws unless there are from one to three.
Shape spatial_sizes(std::string_view layer, const Tensor& x);
void check_probability(std::string_view layer, double p);

/// What `init` gives, which must be floating and of this shape.
Tensor initial_weight(std::string_view layer, const Init& init, const Shape& shape);
Param zero_bias(const Tensor& weight, int64_t size);

/// `x` in the dtype in which it is multiplied by this weight.
Tensor as_factor(const Tensor& x, const Tensor& weight);
/// x * transpose(weight) + bias, in the product's dtype. The bias may hold nothing.
Tensor affine_map(const Tensor& x, const Tensor& weight, const Tensor& bias);
/// x * transpose(matrix), in f32 or wider.
Tensor quantized_product(const Tensor& x, const QuantizedMatrix& matrix);

// Of a Dense's or an Embedding's weight, quantized or not.

template <class Layer>
Shape weight_shape(const Layer& layer) {
  return layer.quantized ? layer.quantized->shape() : layer.weight.shape();
}
template <class Layer>
DType weight_dtype(const Layer& layer) {
  return layer.quantized ? layer.quantized->dtype : layer.weight.dtype();
}
template <class Layer>
Device weight_device(const Layer& layer) {
  return layer.quantized ? layer.quantized->codes.device() : layer.weight.device();
}

/// The value, or a tensor that holds nothing.
inline Tensor value_if_any(const Param& param) {
  return param.has_value() ? param.value() : Tensor();
}

/// One number in a given shape, with the dtype and device of `like`. It takes no memory.
Tensor filled(const Tensor& like, const Shape& shape, double value);
/// 0, 1, ..., count - 1 on the device of `like`.
Tensor positions(const Tensor& like, int64_t count);
/// A vector reshaped to lie along an axis of `x`, against which it then broadcasts.
Tensor along_axis(const Tensor& values, const Tensor& x, int axis);
/// The axes from `first` up to `last`.
std::vector<int64_t> axes_from(int first, int last);

}  // namespace ferry
