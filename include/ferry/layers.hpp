#pragma once

// Layers start as f32 on the CPU. Weights have PyTorch's names and shapes.

#include "ferry/activations.hpp"
#include "ferry/convolution.hpp"
#include "ferry/initialisers.hpp"
#include "ferry/model.hpp"

namespace ferry {

struct DenseOptions {
  Activation activation = identity;
  bool bias = true;
  Init init = glorot_uniform;
};

/// y = activation(x * transpose(weight) + bias), with x cast to the weight's dtype.
/// x: [..., in]. y: [..., out]. weight: [out, in]. bias: [out].
struct Dense {
  Param weight, bias;
  Activation activation;
  FERRY_LAYER(weight, bias)

  Dense(int64_t in, int64_t out, const DenseOptions& options = {});
  Tensor operator()(const Tensor& x) const;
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

/// y = activation(conv(x, weight) + bias), with x cast to the weight's dtype.
/// x: [batch, in, space...]. y: [batch, out, space...].
/// weight: [out, in / groups, kernel...], with one to three kernel sizes. bias: [out].
struct Conv {
  Param weight, bias;
  Activation activation;
  ConvolutionOptions geometry;
  FERRY_LAYER(weight, bias)

  Conv(const Shape& kernel, int64_t in, int64_t out, const ConvOptions& options = {});
  Tensor operator()(const Tensor& x) const;
};

struct BatchNormOptions {
  Activation activation = identity;
  bool affine = true;       ///< Has a weight and a bias.
  bool track_stats = true;  ///< Without running statistics, it always uses the batch's.
  double eps = 1e-5;
  double momentum = 0.1;  ///< The weight of each new batch in the running statistics.
};

/// y = activation((x - mean) / sqrt(variance + eps) * weight + bias), for each channel.
/// In training it uses the batch's statistics and updates the running ones; otherwise it uses
/// those. x, y: [batch, channels, space...]. Parameters and statistics: [channels].
struct BatchNorm {
  Param weight, bias;
  State running_mean, running_var;
  ModeSwitch mode;
  Activation activation;
  int64_t channels;
  double eps, momentum;
  FERRY_LAYER(weight, bias, running_mean, running_var, mode)

  explicit BatchNorm(int64_t channels, const BatchNormOptions& options = {});
  Tensor operator()(const Tensor& x) const;
};

/// `max_pool` as a layer.
struct MaxPool {
  Shape window;
  PoolOptions geometry;
  FERRY_LAYER()

  explicit MaxPool(const Shape& window, const PoolOptions& options = {})
      : window(window), geometry(options) {}
  Tensor operator()(const Tensor& x) const { return max_pool(x, window, geometry); }
};

/// `mean_pool` as a layer.
struct MeanPool {
  Shape window;
  PoolOptions geometry;
  FERRY_LAYER()

  explicit MeanPool(const Shape& window, const PoolOptions& options = {})
      : window(window), geometry(options) {}
  Tensor operator()(const Tensor& x) const { return mean_pool(x, window, geometry); }
};

}  // namespace ferry
