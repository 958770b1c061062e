#include "backends/gpu/language/value.hpp"

#include <algorithm>
#include <bit>

#include "backends/gpu/language/emulated.hpp"
#include "backends/gpu/language/inline_ptx.hpp"

namespace ferry::core::gpu {
namespace {

Value compute(Op op, Type type, std::initializer_list<Value> args) {
  return Kernel::current().compute(op, type, args);
}

Value integer_constant(uint64_t bits, Type type) {
  Value value;
  value.type = type;
  value.integer = type == Type::i32 ? static_cast<int32_t>(bits) : static_cast<int64_t>(bits);
  return value;
}

void unify(Value& a, Value& b) {
  if (a.type == b.type) return;
  Type type = std::max(a.type, b.type);
  if (is_real(type) && a.is_constant() != b.is_constant()) type = a.is_constant() ? b.type : a.type;
  if (a.is_constant() && b.is_constant() && (a.type == Type::f32 || b.type == Type::f32)) {
    type = Type::f32;
  }
  a = convert(a, type);
  b = convert(b, type);
}

bool are_known_integers(const Value& a, const Value& b) {
  return a.is_constant() && b.is_constant() && !is_real(a.type);
}

uint64_t unsigned_bits(const Value& x) {
  return x.type == Type::i32 ? static_cast<uint32_t>(x.integer) : static_cast<uint64_t>(x.integer);
}

template <class Fold>
Value arithmetic(Op op, const Value& a, const Value& b, const Fold& fold) {
  if (!are_known_integers(a, b)) return compute(op, a.type, {a, b});
  return integer_constant(fold(unsigned_bits(a), unsigned_bits(b)), a.type);
}

template <class Fold>
Value comparison(Op op, Value a, Value b, const Fold& fold) {
  unify(a, b);
  return are_known_integers(a, b) ? Value(fold(a.integer, b.integer))
                                  : compute(op, Type::boolean, {a, b});
}

template <class Fold>
Value shift(Op op, const Value& x, const Value& bits, const Fold& fold) {
  return bits.is(0) ? x : arithmetic(op, x, convert(bits, Type::i32), fold);
}

/// The exponent of a constant power of two; else -1.
int exponent_of(const Value& x) {
  if (!x.is_constant() || is_real(x.type) || !std::has_single_bit(unsigned_bits(x))) return -1;
  return std::countr_zero(unsigned_bits(x));
}

/// NVIDIA's assembler divides by a constant as slowly as by anything else, so it is done here as a
/// multiplication by the reciprocal, rounded up, which is exact for every unsigned 32-bit number.
Value divided_by_constant(const Value& x, uint64_t divisor) {
  const int bits = static_cast<int>(std::bit_width(divisor));
  const uint64_t scale = uint64_t{1} << (31 + bits);
  const uint64_t reciprocal = scale / divisor + 1;
  if (reciprocal * divisor - scale <= uint64_t{1} << (bits - 1)) {
    return multiply_high(x, integer_constant(reciprocal, Type::i32)) >> (bits - 1);
  }
  // This one needs 33 bits, and the top one is an addition that must not overflow.
  const Value high = multiply_high(x, integer_constant(2 * scale / divisor + 1, Type::i32));
  return (high + ((x - high) >> 1)) >> (bits - 1);
}

bool is_small_constant(const Value& x) {
  return x.is_constant() && x.type == Type::i32 && x.integer > 0;
}

const GpuTarget& target() { return Kernel::current().target(); }

}  // namespace

Value operator+(Value a, Value b) {
  unify(a, b);
  if (a.is(0) || b.is(0)) return a.is(0) ? b : a;
  return arithmetic(Op::add, a, b, std::plus());
}

Value operator-(Value a, Value b) {
  unify(a, b);
  return b.is(0) ? a : arithmetic(Op::subtract, a, b, std::minus());
}

Value operator*(Value a, Value b) {
  unify(a, b);
  if (a.is(0) || b.is(1)) return a;
  if (b.is(0) || a.is(1)) return b;
  return arithmetic(Op::multiply, a, b, std::multiplies());
}

Value operator/(Value a, Value b) {
  unify(a, b);
  if (a.is(0)) return a;
  if (is_real(a.type) && !target().has_exact_division) return corrected_quotient(a, b);
  if (exponent_of(b) >= 0) return a >> exponent_of(b);
  if (!a.is_constant() && is_small_constant(b)) return divided_by_constant(a, b.integer);
  return arithmetic(Op::divide, a, b, std::divides());
}

Value operator%(Value a, Value b) {
  unify(a, b);
  if (a.is(0)) return a;
  if (exponent_of(b) >= 0) return a & (b - 1);
  if (is_small_constant(b)) return a - a / b * b;
  return arithmetic(Op::remainder, a, b, std::modulus());
}

Value operator-(Value x) { return is_real(x.type) ? compute(Op::negate, x.type, {x}) : 0 - x; }

Value operator&(Value a, Value b) {
  unify(a, b);
  if (a.is(0) || (a.type == Type::boolean && b.is(1))) return a;
  if (b.is(0) || (a.type == Type::boolean && a.is(1))) return b;
  return arithmetic(Op::bit_and, a, b, std::bit_and());
}

Value operator|(Value a, Value b) {
  unify(a, b);
  if (b.is(0) || (a.type == Type::boolean && a.is(1))) return a;
  if (a.is(0) || (a.type == Type::boolean && b.is(1))) return b;
  return arithmetic(Op::bit_or, a, b, std::bit_or());
}

Value operator^(Value a, Value b) {
  unify(a, b);
  if (a.is(0) || b.is(0)) return a.is(0) ? b : a;
  if (a.type == Type::boolean && (a.is(1) || b.is(1))) return !(a.is(1) ? b : a);
  return arithmetic(Op::bit_xor, a, b, std::bit_xor());
}

Value operator!(Value x) {
  return x.is_constant() ? Value(x.is(0)) : compute(Op::logical_not, Type::boolean, {x});
}

Value operator<<(Value x, Value bits) {
  return shift(Op::shift_left, x, bits, [](uint64_t a, uint64_t b) { return a << b; });
}

Value operator>>(Value x, Value bits) {
  return shift(Op::shift_right, x, bits, [](uint64_t a, uint64_t b) { return a >> b; });
}

Value operator<(Value a, Value b) { return comparison(Op::less, a, b, std::less()); }
Value operator<=(Value a, Value b) { return comparison(Op::less_equal, a, b, std::less_equal()); }
Value operator==(Value a, Value b) { return comparison(Op::equal, a, b, std::equal_to()); }
Value operator!=(Value a, Value b) { return comparison(Op::not_equal, a, b, std::not_equal_to()); }

Value is_nan(Value x) {
  return is_real(x.type) ? compute(Op::not_equal, Type::boolean, {x, x}) : Value(false);
}

Value is_within(Value x, Value end) {
  return comparison(Op::below, x, end, [](int64_t a, int64_t b) { return a >= 0 && a < b; });
}

Value select(Value condition, Value a, Value b) {
  unify(a, b);
  if (condition.is_constant()) return condition.is(1) ? a : b;
  if (a.type == Type::boolean) return (condition & a) | ((!condition) & b);
  return compute(Op::select, a.type, {condition, a, b});
}

Value larger(Value a, Value b) {
  unify(a, b);
  return arithmetic(Op::maximum, a, b, [&](auto, auto) { return std::max(a.integer, b.integer); });
}

Value smaller(Value a, Value b) {
  unify(a, b);
  return arithmetic(Op::minimum, a, b, [&](auto, auto) { return std::min(a.integer, b.integer); });
}

Value fma(Value a, Value b, Value c) {
  unify(a, b);
  unify(a, c);
  b = convert(b, a.type);
  // OpenCL's library has an exact one for every device.
  if (!target().has_fma && target().language == KernelLanguage::spirv) return emulated_fma(a, b, c);
  return compute(Op::fma, a.type, {a, b, c});
}

Value multiply_add(Value a, Value b, Value c) {
  return target().has_fma ? fma(a, b, c) : a * b + c;
}

Value abs(Value x) {
  return is_real(x.type) ? compute(Op::abs, x.type, {x}) : select(x < 0, -x, x);
}
Value floor(Value x) { return compute(Op::floor, x.type, {x}); }
Value rint(Value x) { return compute(Op::rint, x.type, {x}); }

Value sqrt(Value x) {
  const Value root = compute(Op::sqrt, x.type, {x});
  return target().has_exact_division ? root : corrected_root(x, root);
}

Value multiply_high(Value a, Value b) {
  unify(a, b);
  return compute(Op::multiply_high, a.type, {a, b});
}

Value convert(Value x, Type type) {
  if (x.type == type) return x;
  if (x.is_constant() && is_real(type)) {
    if (!is_real(x.type)) x.real = static_cast<double>(x.integer);
    if (type == Type::f32) x.real = static_cast<float>(x.real);
    x.type = type;
    return x;
  }
  if (x.is_constant() && !is_real(x.type)) return integer_constant(x.integer, type);
  if (x.type == Type::boolean) return select(x, convert(1, type), convert(0, type));
  return compute(Op::convert, type, {x});
}

Value bit_cast(Value x, Type type) { return x.type == type ? x : compute(Op::bit_cast, type, {x}); }

Value from_f16_bits(Value bits) { return compute(Op::from_f16, Type::f32, {bits}); }

Value to_f16_bits(Value low, Value high) {
  if (high.is_constant() && std::bit_cast<uint64_t>(high.real) == 0)
    return target().has_f16_conversion ? compute(Op::to_f16, Type::i32, {low})
                                       : emulated_to_f16(low);
  // SPIR-V converts a pair as it does one, even on a driver that cannot round to bf16.
  const bool is_spirv = target().language == KernelLanguage::spirv;
  if (is_spirv ? target().has_f16_conversion : target().has_packed_conversions)
    return compute_since_ampere(Op::pack_f16, Type::i32, {low, high});
  return to_f16_bits(low) | (to_f16_bits(high) << 16);
}

Value to_bf16_bits(Value low, Value high) {
  low = convert(low, Type::f32);
  high = convert(high, Type::f32);
  if (target().has_packed_conversions)
    return compute_since_ampere(Op::pack_bf16, Type::i32, {low, high});
  const auto rounded = [](Value x) {
    const Value bits = bit_cast(x, Type::i32);
    return select(is_nan(x), 0x7fc0, (bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
  };
  return rounded(low) | (rounded(high) << 16);
}

}  // namespace ferry::core::gpu
