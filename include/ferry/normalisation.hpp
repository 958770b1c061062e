#pragma once

// Norms compute in f32 or wider, and give their input's dtype. A variance is the mean squared
// distance from the mean.

#include "ferry/chain.hpp"
#include "ferry/export.hpp"
#include "ferry/layers.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

struct BatchNormOptions {
  Activation activation = identity;
  bool affine = true;       ///< Has a weight and a bias.
  bool track_stats = true;  ///< Without running statistics, it always uses the batch's.
  double eps = 1e-5;
  double momentum = 0.1;  ///< The weight of each new batch in the running statistics.
};

/// y = activation((x - mean) / sqrt(variance + eps) * weight + bias), for each channel.
/// In training it uses the batch's statistics and updates the running ones, whose variance is
/// unbiased; otherwise it uses those.
/// x, y: [batch, channels, space...]. Parameters and statistics: [channels].
struct BatchNorm {
  static constexpr int input_axis = 1;
  Param weight, bias;
  State running_mean, running_var;
  ModeSwitch mode;
  Activation activation;
  int64_t channels;
  double eps, momentum;
  FERRY_LAYER(weight, bias, running_mean, running_var, mode)

  explicit BatchNorm(int64_t channels, const BatchNormOptions& options = {});
  Tensor operator()(const Tensor& x) const;
  std::string description() const;
};

struct InstanceNormOptions {
  Activation activation = identity;
  bool affine = false;
  bool track_stats = false;  ///< Keeps running statistics in training, and uses them otherwise.
  double eps = 1e-5;
  double momentum = 0.1;
};

/// As BatchNorm, with the statistics of each channel of each sample.
/// x, y: [batch, channels, space...], with at least one spatial axis.
struct InstanceNorm {
  static constexpr int input_axis = 1;
  Param weight, bias;
  State running_mean, running_var;
  ModeSwitch mode;
  Activation activation;
  int64_t channels;
  double eps, momentum;
  FERRY_LAYER(weight, bias, running_mean, running_var, mode)

  explicit InstanceNorm(int64_t channels, const InstanceNormOptions& options = {});
  Tensor operator()(const Tensor& x) const;
  std::string description() const;
};

struct NormOptions {
  Activation activation = identity;
  bool affine = true;  ///< Has parameters.
  double eps = 1e-5;
};

/// As BatchNorm, with the statistics of each group of consecutive channels of each sample.
/// x, y: [batch, channels, space...]. weight, bias: [channels].
struct GroupNorm {
  static constexpr int input_axis = 1;
  Param weight, bias;
  Activation activation;
  int64_t channels, groups;
  double eps;
  FERRY_LAYER(weight, bias)

  GroupNorm(int64_t channels, int64_t groups, const NormOptions& options = {});
  Tensor operator()(const Tensor& x) const;
  std::string description() const;
};

/// y = activation((x - mean) / sqrt(variance + eps) * weight + bias), over the last axes.
/// x, y: [..., features...]. weight, bias: [features...].
struct LayerNorm {
  Param weight, bias;
  Activation activation;
  Shape features;
  double eps;
  FERRY_LAYER(weight, bias)

  explicit LayerNorm(const Shape& features, const NormOptions& options = {});
  explicit LayerNorm(int64_t features, const NormOptions& options = {})
      : LayerNorm(Shape{features}, options) {}
  Tensor operator()(const Tensor& x) const;
  std::string description() const;
};

/// y = activation(x / sqrt(mean(x^2) + eps) * weight), over the last axes.
/// x, y: [..., features...]. weight: [features...].
struct RMSNorm {
  Param weight;
  Activation activation;
  Shape features;
  double eps;
  FERRY_LAYER(weight)

  explicit RMSNorm(const Shape& features, const NormOptions& options = {});
  explicit RMSNorm(int64_t features, const NormOptions& options = {})
      : RMSNorm(Shape{features}, options) {}
  Tensor operator()(const Tensor& x) const;
  std::string description() const;
};

struct WeightNormOptions {
  /// The weight's axes that the norm is taken over. By default, all but the first.
  std::vector<int64_t> dims = {};
};

/// Runs a Dense, Conv or ConvTranspose with weight = weight_g * weight_v / norm(weight_v).
/// weight_v is the layer's own weight. weight_g starts as its norm, with size 1 along `dims`.
class WeightNorm {
 public:
  explicit WeightNorm(const Dense& layer, const WeightNormOptions& options = {});
  explicit WeightNorm(const Conv& layer, const WeightNormOptions& options = {});
  explicit WeightNorm(const ConvTranspose& layer, const WeightNormOptions& options = {});

  AnyLayer layer;
  Param weight_g;

  Tensor operator()(const Tensor& x) const;
  /// Gives `layer` the whole weight as a new parameter. From then on this is that plain layer.
  void remove();
  std::string description() const;
  void ferry_fields(detail::Fields& fields, const std::string& path);

 private:
  void start(const WeightNormOptions& options);
  Tensor weight() const;

  std::vector<int64_t> dims_;
};

namespace detail {
void remove_weight_norms(const Fields& fields);
}

/// The model with `remove` applied to each WeightNorm. It shares the other parameters.
template <detail::HasFields Model>
[[nodiscard]] Model remove_weight_norms(Model model) {
  detail::remove_weight_norms(detail::Fields(model));
  return model;
}

}  // namespace ferry
FERRY_EXPORT_END
