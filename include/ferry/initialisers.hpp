#pragma once

// First values for weights of shape [out, in, taps...], as f32 on the CPU. Random ones follow
// `seed`. To give a layer one with other settings, wrap it:
//
//     Dense(4, 2, {.init = [](const Shape& shape) { return glorot_normal(shape, 0.5); }})

#include "ferry/export.hpp"
#include "ferry/function.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// Any function from a shape to a tensor: `glorot_uniform`, `zeros`, or a lambda.
using Init = detail::Function<Shape>;

struct Fans {
  int64_t in, out;
};

/// fan_in is in * taps, and fan_out is out * taps. A vector counts as [out, 1].
Fans nfan(const Shape& shape);

/// Uniform within +-gain * sqrt(6 / (fan_in + fan_out)). The gain is 1 by default.
Tensor glorot_uniform(const Shape& shape);
Tensor glorot_uniform(const Shape& shape, double gain);
/// Normal, with a deviation of gain * sqrt(2 / (fan_in + fan_out)). The gain is 1 by default.
Tensor glorot_normal(const Shape& shape);
Tensor glorot_normal(const Shape& shape, double gain);
/// Uniform within +-gain * sqrt(3 / fan_in). The gain is sqrt(2) by default.
Tensor kaiming_uniform(const Shape& shape);
Tensor kaiming_uniform(const Shape& shape, double gain);
/// Normal, with a deviation of gain / sqrt(fan_in). The gain is sqrt(2) by default.
Tensor kaiming_normal(const Shape& shape);
Tensor kaiming_normal(const Shape& shape, double gain);
/// Normal, with a deviation of gain / sqrt(fan_in), cut at -2 and 2. The gain is 1 by default.
Tensor lecun_normal(const Shape& shape);
Tensor lecun_normal(const Shape& shape, double gain);

struct TruncatedNormalOptions {
  double mean = 0, std = 1;  ///< Of the distribution before it is cut.
  double lo = -2, hi = 2;    ///< Values, not numbers of deviations.
};

/// A normal distribution without its values outside [lo, hi], which must leave at least 1e-9 of it.
Tensor truncated_normal(const Shape& shape);
Tensor truncated_normal(const Shape& shape, const TruncatedNormalOptions& options);

/// As a matrix [out, in * taps], its rows are orthonormal, or its columns if those are fewer; then
/// it is multiplied by the gain, which is 1 by default.
Tensor orthogonal(const Shape& shape);
Tensor orthogonal(const Shape& shape, double gain);

/// A matrix [out, in] with ceil(sparsity * out) zeros at random places in each column. The rest
/// are normal, with a deviation of `std`, by default 0.01.
Tensor sparse_init(const Shape& shape, double sparsity);
Tensor sparse_init(const Shape& shape, double sparsity, double std);

struct IdentityOptions {
  double gain = 1;
  Shape shift = {};  ///< Rolls the result forward along its first axes, by this much along each.
};

/// Makes a layer pass its input through: `gain` where out equals in, at tap (size - 1) / 2 of each
/// kernel axis, and 0 elsewhere. A vector, being a bias, is all 0.
Tensor identity_init(const Shape& shape);
Tensor identity_init(const Shape& shape, const IdentityOptions& options);

// Flux's names for `zeros`, `ones`, `rand` and `randn`.

Tensor zeros32(const Shape& shape);
Tensor ones32(const Shape& shape);
Tensor rand32(const Shape& shape);
Tensor randn32(const Shape& shape);

/// A bias for a layer of your own, with the weight's dtype and device: zeros, or a Param that holds
/// nothing if `bias` is false.
Param create_bias(const Tensor& weight, bool bias, const Shape& shape);
/// Likewise from given values, which must have that shape.
Param create_bias(const Tensor& weight, const Tensor& bias, const Shape& shape);

}  // namespace ferry
FERRY_EXPORT_END
