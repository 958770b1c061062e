#pragma once

// Exact arithmetic for a target that lacks it, made of the operations that it has.

#include "backends/gpu/language/value.hpp"

namespace ferry::core::gpu {

/// A number as the sum of two, for twice the precision.
struct Pair {
  Value high, low;
};

Pair exact_sum(Value a, Value b);

/// Within a rounding of the true one, unless the product alone overflows or nearly underflows.
Value emulated_fma(Value a, Value b, Value c);

// An estimate, corrected by its remainder. That is exact whenever the true result can be
// represented, and otherwise within one step of it.

Value corrected_quotient(Value a, Value b);
Value corrected_root(Value x, Value estimate);

/// Of an f32, as the low half of an i32.
Value emulated_to_f16(Value x);

}  // namespace ferry::core::gpu
