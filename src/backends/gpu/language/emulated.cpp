#include "backends/gpu/language/emulated.hpp"

#include <cmath>

#include "backends/gpu/language/kernel.hpp"

namespace ferry::core::gpu {
namespace {

/// In halves so short that a product of two is exact. A mask, unlike Veltkamp's product, cannot
/// overflow.
Pair halves_of(Value x) {
  const bool is_single = x.type == Type::f32;
  const Value bits = bit_cast(x, is_single ? Type::i32 : Type::i64);
  const Value high = bit_cast(bits & -(1 << (is_single ? 12 : 27)), x.type);
  return {high, x - high};
}

Value rough_reciprocal(Value x) {
  return Kernel::current().compute(Op::fast_reciprocal, x.type, {x});
}

/// A correction turns infinities into NaN and loses the sign of a zero, and those need none.
Value better_of(Value estimate, Value corrected) {
  return select(abs(corrected) > 0.0, corrected, estimate);
}

}  // namespace

Pair exact_sum(Value a, Value b) {
  const Value sum = a + b;
  const Value from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

Value emulated_fma(Value a, Value b, Value c) {
  const Pair x = halves_of(a), y = halves_of(b);
  const Value product = a * b;
  const Value lost = x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low;
  const Pair sum = exact_sum(product, c);
  // Near underflow the pieces are not exact after all, and what was lost would be noise.
  const double least = std::ldexp(1.0, a.type == Type::f32 ? -100 : -960);
  const Value rest = sum.low + select(abs(product) > least, lost, 0.0);
  return select(abs(rest) > 0.0, sum.high + rest, sum.high);
}

Value corrected_quotient(Value a, Value b) {
  // Near either end of the range a reciprocal would be flushed to zero, or overflow.
  const double far = std::ldexp(1.0, a.type == Type::f32 ? 100 : 960);
  const Value size = abs(b);
  const Value scale =
      select(size > far, 0x1p-32, select(size < 1 / far, convert(0x1p32, b.type), 1.0));
  a = a * scale;
  b = b * scale;
  const Value reciprocal = rough_reciprocal(b), estimate = a * reciprocal;
  return better_of(estimate, multiply_add(fma(-estimate, b, a), reciprocal, estimate));
}

Value corrected_root(Value x, Value estimate) {
  const Value remainder = fma(-estimate, estimate, x);
  return better_of(estimate, multiply_add(remainder, rough_reciprocal(estimate) * 0.5, estimate));
}

Value emulated_to_f16(Value x) {
  const Value bits = bit_cast(x, Type::i32), size = bits & INT32_MAX;
  // Beside a half, the adder itself rounds to the steps of f16's subnormal numbers.
  const Value small = bit_cast(abs(x) + 0.5, Type::i32) - 0x3f000000;
  const Value normal = (size - ((127 - 15) << 23) + 0xfff + ((size >> 13) & 1)) >> 13;
  const Value number = select(abs(x) < 0x1p-14, small, smaller(normal, 0x7c00));
  return select(is_nan(x), 0x7e00, number) | ((bits >> 16) & 0x8000);
}

}  // namespace ferry::core::gpu
