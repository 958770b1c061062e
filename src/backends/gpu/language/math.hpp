#pragma once

// PTX has no maths library, so these are built from arithmetic, for f32 and f64 and for every
// target alike. They are good to a few units in the last place, with C's special cases.

#include "backends/gpu/language/value.hpp"

namespace ferry::core::gpu {

Value exp(Value x);
/// Of an f32. It may give zero for a result too small to be a normal number.
Value exp2(Value x);
Value expm1(Value x);
Value log(Value x);
Value log1p(Value x);
Value pow(Value base, Value exponent);
Value tanh(Value x);
Value erf(Value x);
Value sin(Value x);
Value cos(Value x);

}  // namespace ferry::core::gpu
