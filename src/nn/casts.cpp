// What f16, bf16, f32 and f64 make of a model.

#include <cmath>

#include "ferry/elementwise.hpp"
#include "ferry/normalisation.hpp"
#include "ferry/parameters.hpp"
#include "ferry/reductions.hpp"
#include "ir/expr.hpp"
#include "nn/precision.hpp"
#include "tensor/converting.hpp"

namespace ferry {
namespace {

using detail::Field;
using detail::Fields;

Tensor cast_if_floating(const Tensor& x, DType dtype) {
  return is_floating(x.dtype()) ? x.to(dtype) : x;
}

/// Half precision is too coarse for the slow averages and small variances of these layers.
bool is_in_channel_norm(const Fields& fields, const Field& field) {
  if (field.module < 0) return false;
  const Module& owner = fields.modules()[field.module];
  return owner.is<BatchNorm>() || owner.is<InstanceNorm>() || owner.is<GroupNorm>();
}

bool is_exact(const Tensor& x, DType half) {
  return sum((x.to(half).to(x.dtype()) != x) & !isnan(x)).item<int64_t>() == 0;
}

/// Weights bear rounding, as training shows. A table or a constant may not: an angle's error grows
/// with its position. And a State may add up small steps, whatever it holds now.
bool may_be_half(const Fields& fields, const Field& field, const Tensor& value, DType half) {
  if (field.state != nullptr || field.needs_f32 || is_in_channel_norm(fields, field)) return false;
  if (value.dtype() == half) return true;
  return field.param != nullptr ? is_in_range(value, half) : is_exact(value, half);
}

}  // namespace

bool is_in_range(const Tensor& x, DType half) {
  static const Pointwise finite_size([](const Tensor& y) { return where(isfinite(y), abs(y), 0); });
  if (x.elements() == 0) return true;
  // The extremes take no memory, which the other way does.
  Tensor largest = maximum(max(x), -min(x));
  if (!std::isfinite(largest.item<double>())) largest = max(finite_size(x));
  const auto size = largest.item<double>();
  const double least = std::ldexp(1.0, core::least_exponent(half));
  return size == 0 || (size >= least && std::isfinite(largest.to(half).item<double>()));
}

void detail::cast_cells(const Fields& fields, DType dtype) {
  convert_fields(fields, [&](const Field& field, const Tensor& value) {
    if (!is_floating(value.dtype())) return value;
    const bool stays_wide = core::is_half(dtype) && !may_be_half(fields, field, value, dtype);
    return value.to(stays_wide ? DType::f32 : dtype);
  });
}

Tensor f16(const Tensor& x) { return cast_if_floating(x, DType::f16); }
Tensor bf16(const Tensor& x) { return cast_if_floating(x, DType::bf16); }
Tensor f32(const Tensor& x) { return cast_if_floating(x, DType::f32); }
Tensor f64(const Tensor& x) { return cast_if_floating(x, DType::f64); }

}  // namespace ferry
