#pragma once

// Dense and convolutional layers. Like all layers, they start as f32 on the CPU, and their weights
// have PyTorch's names and shapes.
//
// Those that multiply matrices or convolve cast x to the weight's dtype. Under an Autocast, with
// f32 weights, they work in the Autocast's dtype instead, and give that.

#include "ferry/activations.hpp"
#include "ferry/convolution.hpp"
#include "ferry/export.hpp"
#include "ferry/initialisers.hpp"
#include "ferry/model.hpp"
#include "ferry/quantization.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

struct DenseOptions {
  Activation activation = identity;
  bool bias = true;
  Init init = glorot_uniform;
};

/// scale * b * a, which is added to a weight. a: [rank, in]. b: [out, rank].
struct LowRankUpdate {
  Param a, b;
  double scale = 1;
  FERRY_LAYER(a, b)
};

/// y = activation(x * transpose(weight) + bias)
/// x: [..., in]. y: [..., out]. weight: [out, in]. bias: [out].
struct Dense {
  Param weight, bias;
  Activation activation;
  std::optional<QuantizedMatrix> quantized;  ///< In place of `weight`, which then holds nothing.
  std::optional<LowRankUpdate> lora;
  FERRY_LAYER(weight, bias, quantized, lora)

  Dense(int64_t in, int64_t out, const DenseOptions& options = {});
  /// Without a bias.
  explicit Dense(QuantizedMatrix matrix) : activation(identity), quantized(std::move(matrix)) {}
  Tensor operator()(const Tensor& x) const;
  /// The same with another weight of that shape. `decoder.with_weight(h,
  /// transpose(encoder.weight))` ties a matrix to its own transpose.
  Tensor with_weight(const Tensor& x, const Tensor& other) const;
  std::string description() const;
};

/// y[k] = activation(sum over i and j of a[i] * weight[k, i, j] * b[j], + bias[k])
/// a: [..., in1]. b: [..., in2]. y: [..., out]. weight: [out, in1, in2]. bias: [out].
struct Bilinear {
  Param weight, bias;
  Activation activation;
  FERRY_LAYER(weight, bias)

  Bilinear(int64_t in1, int64_t in2, int64_t out, const DenseOptions& options = {});
  Tensor operator()(const Tensor& a, const Tensor& b) const;
  Tensor operator()(const Tensor& x) const { return (*this)(x, x); }
  std::string description() const;
};

struct ScaleOptions {
  Activation activation = identity;
  bool bias = true;
  Init init = ones;
};

/// y = activation(weight * x + bias), elementwise.
/// x, y: [..., features...]. weight, bias: [features...], where a size of 1 broadcasts.
struct Scale {
  Param weight, bias;
  Activation activation;
  FERRY_LAYER(weight, bias)

  explicit Scale(const Shape& features, const ScaleOptions& options = {});
  explicit Scale(int64_t features, const ScaleOptions& options = {})
      : Scale(Shape{features}, options) {}
  Tensor operator()(const Tensor& x) const;
  std::string description() const;
};

struct ConvOptions {
  Activation activation = identity;
  PerAxis stride = 1;
  Padding pad = 0;
  PerAxis dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  Init init = glorot_uniform;
};

/// y = activation(conv(x, weight) + bias). The kernel is not flipped.
/// x: [batch, in, space...]. y: [batch, out, space...], where each size n becomes
/// (n + padding - dilation * (kernel - 1) - 1) / stride + 1.
/// weight: [out, in / groups, kernel...], with one to three kernel sizes. bias: [out].
struct Conv {
  static constexpr int input_axis = 1;
  Param weight, bias;
  Activation activation;
  ConvGeometry geometry;
  FERRY_LAYER(weight, bias)

  Conv(const Shape& kernel, int64_t in, int64_t out, const ConvOptions& options = {});
  Tensor operator()(const Tensor& x) const { return with_weight(x, weight); }
  /// The same with another weight of that shape.
  Tensor with_weight(const Tensor& x, const Tensor& other) const;
  std::string description() const;
};

/// Flux's name for a convolution that does not flip its kernel.
using CrossCor = Conv;

/// A Conv with a group for each input channel. `out` is a multiple of `in`, and `groups` is not
/// set. weight: [out, 1, kernel...].
struct DepthwiseConv : Conv {
  DepthwiseConv(const Shape& kernel, int64_t in, int64_t out, const ConvOptions& options = {});
};

struct ConvTransposeOptions {
  Activation activation = identity;
  PerAxis stride = 1;
  Padding pad = 0;  ///< `SamePad{}` gives n * stride outputs.
  PerAxis outpad = 0;
  PerAxis dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  Init init = glorot_uniform;
};

/// y = activation(conv_transpose(x, weight) + bias): the adjoint of Conv, or deconvolution.
/// x: [batch, in, space...]. y: [batch, out, space...], where each size n becomes
/// (n - 1) * stride - padding + dilation * (kernel - 1) + 1 + outpad.
/// weight: [in, out / groups, kernel...]. bias: [out].
struct ConvTranspose {
  static constexpr int input_axis = 1;
  Param weight, bias;
  Activation activation;
  ConvTransposeGeometry geometry;
  FERRY_LAYER(weight, bias)

  ConvTranspose(const Shape& kernel, int64_t in, int64_t out,
                const ConvTransposeOptions& options = {});
  Tensor operator()(const Tensor& x) const { return with_weight(x, weight); }
  /// The same with another weight of that shape.
  Tensor with_weight(const Tensor& x, const Tensor& other) const;
  std::string description() const;
};

}  // namespace ferry
FERRY_EXPORT_END
