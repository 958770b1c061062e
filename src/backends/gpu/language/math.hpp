#pragma once

// PTX has no maths library, so these are built from arithmetic, for f32 and f64 and for every
// target alike. They are good to a few units in the last place, with C's special cases.

#include "backends/gpu/language/value.hpp"

namespace ferry::core::gpu {

/// NaN if either is.
Value larger_or_nan(Value a, Value b);
Value smaller_or_nan(Value a, Value b);

Value exp(Value x);
/// Of an f32. It may give zero for a result too small to be a normal number.
Value exp2(Value x);
Value expm1(Value x);
Value log(Value x);
Value log1p(Value x);
Value pow(Value base, Value exponent);
Value tanh(Value x);
Value sigmoid(Value x);
Value erf(Value x);
Value sin(Value x);
Value cos(Value x);

// A few instructions each, for an f32 that is about to be rounded to a half. They are good to about
// 1e-6, and give zero for a result too small to be a normal number. The target `has_fast_exp2`.

Value rough_exp(Value x);
Value rough_sigmoid(Value x);
/// Its error is absolute, and so is large beside a result near 0.
Value rough_erf(Value x);

}  // namespace ferry::core::gpu
