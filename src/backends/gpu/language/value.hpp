#pragma once

// The values of a kernel that is being built. Operating on them adds statements to the thread's
// current Kernel, unless the result is known already.

#include <concepts>
#include <cstdint>
#include <vector>

namespace ferry::core::gpu {

enum class Type : uint8_t { boolean, i32, i64, f32, f64 };

constexpr bool is_real(Type type) { return type >= Type::f32; }
constexpr int size_of(Type type) { return type == Type::i64 || type == Type::f64 ? 8 : 4; }

/// A register that is written once, or a constant. A constant takes the type of what it meets,
/// and an i32 that meets an i64 is widened.
struct Value {
  Value() = default;
  Value(bool truth) : type(Type::boolean), integer(truth ? 1 : 0) {}
  Value(double number) : type(Type::f64), real(number) {}
  template <std::integral T>
  Value(T number)
      : type(static_cast<int32_t>(number) == static_cast<int64_t>(number) ? Type::i32 : Type::i64),
        integer(static_cast<int64_t>(number)) {}

  bool is_constant() const { return number < 0; }
  /// Is it this integer or boolean constant?
  bool is(int64_t constant) const { return is_constant() && !is_real(type) && integer == constant; }

  Type type = Type::i32;
  int number = -1;  ///< Among the registers of its type.
  int64_t integer = 0;
  double real = 0;
};

using Values = std::vector<Value>;

// Floats round to the nearest and are never contracted. Integers wrap.
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
/// For integers, `/` and `%` are unsigned: they are there for indices.
Value operator/(Value a, Value b);
Value operator%(Value a, Value b);
Value operator-(Value x);

// On integers and booleans.
Value operator&(Value a, Value b);
Value operator|(Value a, Value b);
Value operator^(Value a, Value b);
Value operator!(Value x);
Value operator<<(Value x, Value bits);
/// Shifts zeros in.
Value operator>>(Value x, Value bits);

Value operator<(Value a, Value b);
Value operator<=(Value a, Value b);
inline Value operator>(Value a, Value b) { return b < a; }
inline Value operator>=(Value a, Value b) { return b <= a; }
Value operator==(Value a, Value b);
/// True if either is NaN.
Value operator!=(Value a, Value b);
Value is_nan(Value x);
/// 0 <= x < end
Value is_within(Value x, Value end);

Value select(Value condition, Value a, Value b);
/// Of floats, a NaN is passed over.
Value larger(Value a, Value b);
Value smaller(Value a, Value b);
/// Rounded once, which is slow on a target without the instruction.
Value fma(Value a, Value b, Value c);
/// Rounded once or twice, whichever is quicker.
Value multiply_add(Value a, Value b, Value c);
Value abs(Value x);
Value floor(Value x);
/// To the nearest integer.
Value rint(Value x);
Value sqrt(Value x);
/// The upper half of the unsigned product.
Value multiply_high(Value a, Value b);

/// Floats become integers towards zero, saturating, with no promise about NaN.
Value convert(Value x, Type type);
Value bit_cast(Value x, Type type);
/// From the low half of an i32.
Value from_f16_bits(Value bits);
/// Two at once, as the halves of an i32.
Value to_f16_bits(Value low, Value high = 0.0);
Value to_bf16_bits(Value low, Value high = 0.0);

}  // namespace ferry::core::gpu
