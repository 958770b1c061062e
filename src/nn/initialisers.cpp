#include "ferry/initialisers.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/format.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/random.hpp"
#include "ferry/views.hpp"

namespace ferry {
namespace {

using std::numbers::sqrt2;

/// A shape without elements may have a fan of 0.
double fan_in(const Shape& shape) { return std::max<int64_t>(nfan(shape).in, 1); }

double mean_fan(const Shape& shape) { return (fan_in(shape) + nfan(shape).out) / 2; }

Tensor uniform_within(const Shape& shape, double bound) { return (2 * rand(shape) - 1) * bound; }

/// Winitzki's approximation, good to 0.2%, and a step of Halley's method, which cubes that.
Tensor inverse_erf(const Tensor& p) {
  constexpr double a = 0.147;
  const Tensor spread = log1p(-square(p)) / a;
  const Tensor middle = 2 / (std::numbers::pi * a) + spread * (a / 2);
  const Tensor guess = sign(p) * sqrt(maximum(sqrt(square(middle) - spread) - middle, 0));
  const Tensor error = erf(guess) - p;
  return guess - error / (2 * std::numbers::inv_sqrtpi * exp(-square(guess)) + guess * error);
}

double dot(const double* a, const double* b, int64_t length) {
  double total = 0;
#pragma omp simd reduction(+ : total)
  for (int64_t i = 0; i < length; ++i) total += a[i] * b[i];
  return total;
}

/// Gram and Schmidt's process on normal rows, which favours no direction. rows <= length.
Tensor orthonormal_rows(int64_t rows, int64_t length) {
  std::vector<double> matrix = randn({rows, length}, DType::f64).to_vector<double>();
  for (int64_t i = 0; i < rows; ++i) {
    double* row = &matrix[i * length];
    for (const double* earlier = matrix.data(); earlier != row; earlier += length) {
      const double shared = dot(row, earlier, length);
#pragma omp simd
      for (int64_t k = 0; k < length; ++k) row[k] -= shared * earlier[k];
    }
    const double norm = std::sqrt(dot(row, row, length));
    for (int64_t k = 0; k < length; ++k) row[k] /= norm;
  }
  return {matrix, {rows, length}};
}

}  // namespace

Fans nfan(const Shape& shape) {
  shape.elements();  // Refuses negative and overflowing sizes.
  int64_t taps = 1;
  for (int axis = 2; axis < shape.rank(); ++axis) taps *= shape[axis];
  return {.in = shape.rank() > 1 ? shape[1] * taps : 1,
          .out = shape.rank() > 0 ? shape[0] * taps : 1};
}

Tensor glorot_uniform(const Shape& shape) { return glorot_uniform(shape, 1); }

Tensor glorot_uniform(const Shape& shape, double gain) {
  return uniform_within(shape, gain * std::sqrt(3 / mean_fan(shape)));
}

Tensor glorot_normal(const Shape& shape) { return glorot_normal(shape, 1); }

Tensor glorot_normal(const Shape& shape, double gain) {
  return randn(shape) * (gain / std::sqrt(mean_fan(shape)));
}

Tensor kaiming_uniform(const Shape& shape) { return kaiming_uniform(shape, sqrt2); }

Tensor kaiming_uniform(const Shape& shape, double gain) {
  return uniform_within(shape, gain * std::sqrt(3 / fan_in(shape)));
}

Tensor kaiming_normal(const Shape& shape) { return kaiming_normal(shape, sqrt2); }

Tensor kaiming_normal(const Shape& shape, double gain) {
  return randn(shape) * (gain / std::sqrt(fan_in(shape)));
}

Tensor lecun_normal(const Shape& shape) { return lecun_normal(shape, 1); }

Tensor lecun_normal(const Shape& shape, double gain) {
  return truncated_normal(shape, {.std = gain / std::sqrt(fan_in(shape))});
}

Tensor truncated_normal(const Shape& shape) { return truncated_normal(shape, {}); }

Tensor truncated_normal(const Shape& shape, const TruncatedNormalOptions& options) {
  const double width = options.std * sqrt2;
  const double first = std::erf((options.lo - options.mean) / width);
  const double last = std::erf((options.hi - options.mean) / width);
  if (!(options.std > 0 && last - first >= 2e-9)) {
    throw Error(fmt::format(
        "truncated_normal: expected a std above 0 and a range that keeps some of the distribution, "
        "found mean {}, std {} and [{}, {}].",
        options.mean, options.std, options.lo, options.hi));
  }
  static const Pointwise quantile([](const Tensor& uniform, const Tensor& from, const Tensor& to) {
    constexpr double below_one = 1 - 0x1p-53;
    return inverse_erf(clip(from + (to - from) * uniform, -below_one, below_one));
  });
  const Tensor values = options.mean + width * quantile(rand(shape, DType::f64), first, last);
  return clip(values, options.lo, options.hi).to(DType::f32);
}

Tensor orthogonal(const Shape& shape) { return orthogonal(shape, 1); }

Tensor orthogonal(const Shape& shape, double gain) {
  if (shape.rank() < 2) {
    throw ShapeError(fmt::format("orthogonal: expected two axes or more, found shape {}.", shape));
  }
  if (shape.elements() == 0) return zeros(shape);
  const int64_t rows = shape[0];
  const int64_t columns = shape.elements() / rows;
  const Tensor matrix = rows <= columns ? orthonormal_rows(rows, columns)
                                        : transpose(orthonormal_rows(columns, rows));
  return {(gain * matrix).to_vector<float>(), shape};
}

Tensor sparse_init(const Shape& shape, double sparsity) {
  return sparse_init(shape, sparsity, 0.01);
}

Tensor sparse_init(const Shape& shape, double sparsity, double std) {
  if (shape.rank() != 2) {
    throw ShapeError(fmt::format("sparse_init: expected a matrix, found shape {}.", shape));
  }
  if (!(sparsity >= 0 && sparsity <= 1)) {
    throw Error(fmt::format("sparse_init: expected a sparsity from 0 to 1, found {}.", sparsity));
  }
  std::vector<float> values = (randn(shape) * std).to_vector<float>();
  const std::vector<double> chance = rand(shape, DType::f64).to_vector<double>();
  for (int64_t column = 0; column < shape[1]; ++column) {
    // Each row is taken with the probability that leaves exactly enough for the rest.
    double wanted = std::ceil(sparsity * shape[0]);
    for (int64_t row = 0; row < shape[0]; ++row) {
      const int64_t place = row * shape[1] + column;
      if (chance[place] * (shape[0] - row) >= wanted) continue;
      values[place] = 0;
      --wanted;
    }
  }
  return {values, shape};
}

Tensor identity_init(const Shape& shape) { return identity_init(shape, {}); }

Tensor identity_init(const Shape& shape, const IdentityOptions& options) {
  if (options.shift.rank() > shape.rank()) {
    throw ShapeError(
        fmt::format("identity_init: expected at most one shift for each axis of {}, found {}.",
                    shape, options.shift));
  }
  if (shape.rank() < 2 || shape.elements() == 0) return zeros(shape);
  std::vector<float> values(shape.elements());
  for (int64_t channel = 0; channel < std::min(shape[0], shape[1]); ++channel) {
    int64_t place = 0;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const int64_t size = shape[axis];
      const int64_t shift = axis < options.shift.rank() ? options.shift[axis] % size + size : 0;
      place = place * size + ((axis < 2 ? channel : (size - 1) / 2) + shift) % size;
    }
    values[place] = static_cast<float>(options.gain);
  }
  return {values, shape};
}

Tensor zeros32(const Shape& shape) { return zeros(shape); }
Tensor ones32(const Shape& shape) { return ones(shape); }
Tensor rand32(const Shape& shape) { return rand(shape); }
Tensor randn32(const Shape& shape) { return randn(shape); }

Param create_bias(const Tensor& weight, bool bias, const Shape& shape) {
  return bias ? create_bias(weight, zeros(shape), shape) : Param();
}

Param create_bias(const Tensor& weight, const Tensor& bias, const Shape& shape) {
  if (bias.shape() != shape) {
    throw ShapeError(
        fmt::format("create_bias: expected a bias of shape {}, found {}.", shape, bias.shape()));
  }
  return Param(bias.to(weight.device(), weight.dtype()));
}

}  // namespace ferry
