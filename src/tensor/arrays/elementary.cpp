#include "tensor/arrays/elementary.hpp"

#include <cmath>
#include <limits>
#include <numbers>

#include "ferry/arrays.hpp"
#include "ferry/derivatives.hpp"
#include "tensor/ops/promotion.hpp"

namespace ferry {
namespace {

using In = const Tensor&;
using Value = const TensorOrNumber&;

/// Both as tensors of this dtype, and of the shape that they broadcast to.
std::array<Tensor, 2> as_tensors(Value a, Value b, DType dtype) {
  const TensorOrNumber* const values[] = {&a, &b};
  const auto picked = [&](int which) {
    return Arguments::apply(values, MemoKey().add(which, dtype), [&](Arguments& arguments) {
      const core::Term terms[] = {arguments.add(a, dtype), arguments.add(b, dtype)};
      return terms[which];
    });
  };
  return {picked(0), picked(1)};
}

/// The reciprocal of a zero has its sign.
Tensor has_minus_sign(In x) { return (x < 0) | (1 / x < 0); }

/// Long division in f32 or f64, in digits so short that their products with each half of the
/// divisor are exact.
struct LongDivision {
  int digit_bits, digits_in_a_pass;
  int passes;      ///< Enough for the largest number over the smallest: 277 bits, or 2,098.
  int split_bits;  ///< Half of the significand's, rounded up.

  static LongDivision in(DType dtype) {
    return dtype == DType::f64 ? LongDivision{26, 11, 8, 27} : LongDivision{11, 9, 3, 12};
  }

  /// The leading half of a positive number's bits, by Veltkamp's method.
  Tensor leading_half(In y) const {
    const Tensor spread = y * std::ldexp(1.0, split_bits) + y;
    return spread - (spread - y);
  }

  /// Right if the quotient has no more digits than a pass.
  Tensor pass(In x, In y) const {
    // Large numbers are scaled down, so that neither the splitting nor a product overflows. Small
    // ones are scaled up, since some GPUs would take a subnormal low half for zero.
    const double down = std::ldexp(1.0, -split_bits - 1);
    const Tensor divisor = abs(y), one = ones_like(y);
    const Tensor scale =
        where(divisor > 1, one * down, where(divisor < 0x1p-64, one / (down * down), 1));
    const Tensor small = divisor * scale, high = leading_half(small), low = small - high;
    const Tensor up = 1 / scale;
    Tensor rest = where((divisor > 0) & isfinite(x), abs(x), NAN);
    for (int place = digits_in_a_pass - 1; place >= 0; --place) {
      const double shift = std::ldexp(1.0, place * digit_bits);
      const Tensor unit = divisor * shift, times = floor(rest / unit) * shift;
      const Tensor left = rest * scale - times * high - times * low;
      rest = where(rest < unit, rest, where(left < 0, left + small * shift, left) * up);
    }
    return where(x < 0, -rest, rest);
  }
};

Tensor real_fmod(In a, In b) {
  static const Pointwise pass([](In x, In y) { return LongDivision::in(x.dtype()).pass(x, y); });
  const LongDivision division = LongDivision::in(a.dtype());
  const Tensor divisor = stop_gradient(b);
  Tensor rest = stop_gradient(a);
  // Dividing by a multiple of the divisor takes off the quotient's first digits.
  for (int left = division.passes - 1; left > 0; --left) {
    const int bits = left * division.digits_in_a_pass * division.digit_bits;
    rest = pass(rest, divisor * std::ldexp(1.0, bits / 2) * std::ldexp(1.0, bits - bits / 2));
  }
  return pass(rest, divisor);
}

Tensor remainder_of(Value dividend, Value divisor, bool has_sign_of_divisor) {
  static const Pointwise integer_fmod(
      [](In a, In b) { return where(b == 0, 0, a - quotient(a, b) * b); });
  static const Pointwise with_sign_of(
      [](In rest, In b) { return where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest); });
  const DType dtype = Arguments::common_dtype({&dividend, &divisor});
  const bool is_real = is_floating(dtype);
  const auto [a, b] =
      as_tensors(dividend, divisor, is_real ? core::compute_type(dtype) : DType::i64);
  Tensor rest = is_real ? real_fmod(a, b) : integer_fmod(a, b);
  if (has_sign_of_divisor) rest = with_sign_of(rest, stop_gradient(b));
  if (!is_real) return rest.to(dtype);
  const auto slopes = [a = a, b = b, rest](In g) {
    return std::vector{g, -g * round(stop_gradient((a - rest) / b))};
  };
  return custom_gradient(rest, {a, b}, slopes).to(dtype);
}

}  // namespace

// No primitive divides integers, and not every device has f64. Each estimate in f32 gives 22 more
// bits of the quotient, and the last settles its unit.
Tensor quotient(In a, In b) {
  static const Pointwise f([](In top, In bottom) {
    Tensor near = zeros_like(top), rest = top;
    for (int step = 0; step < 4; ++step) {
      near += (rest.to(DType::f32) / bottom.to(DType::f32)).to(DType::i64);
      rest = top - near * bottom;
    }
    const Tensor overshot = (rest != 0) & ((rest < 0) != (top < 0));
    const Tensor towards_zero = where((top < 0) != (bottom < 0), near + 1, near - 1);
    return where(bottom == 0, 0, where(overshot, towards_zero, near));
  });
  return f(a.to(DType::i64), b.to(DType::i64)).to(a.dtype());
}

Tensor root_of_powers(In x, double degree) {
  static const Pointwise square_root([](In y) { return where(y == 0, 0, sqrt(y)); });
  static const Pointwise any_root([](In y, In power) { return where(y == 0, 0, pow(y, power)); });
  return degree == 2 ? square_root(x) : any_root(x, 1 / degree);
}

// Each step adds the tangent of what is missing, which triples the digits that are right.
Tensor right_half_angle(In y, In x) {
  Tensor guess = std::numbers::pi / 2 * y / (abs(y) + x);
  for (int step = 0; step < 3; ++step) {
    const Tensor sine = sin(guess), cosine = cos(guess);
    guess += (y * cosine - x * sine) / (x * cosine + y * sine);
  }
  return guess;
}

Tensor round(In input) {
  static const Pointwise f([](In x) {
    const Tensor below = floor(x), rest = x - below;
    const Tensor is_odd = below != 2 * floor(below / 2);
    return where((rest > 0.5) | ((rest == 0.5) & is_odd), -floor(-x), below);
  });
  return is_floating(input.dtype()) ? f(input) : input;
}

Tensor rsqrt(In input) {
  static const Pointwise f([](In x) { return 1 / sqrt(x); });
  return f(input);
}

Tensor isinf(In input) {
  static const Pointwise f([](In x) { return abs(x) == std::numeric_limits<double>::infinity(); });
  return f(input);
}

Tensor atan2(Value ordinate, Value abscissa) {
  static const Pointwise angle([](In y, In x) {
    const Tensor size = maximum(abs(y), abs(x));
    // Comparing first gives infinity over infinity its meaning, and the origin that of (1, 0).
    const Tensor across = where(abs(x) == size, 1, abs(x) / size);
    const Tensor up = where((abs(y) == size) & (size > 0), 1, abs(y) / where(size == 0, 1, size));
    const Tensor acute = right_half_angle(up, across);
    const Tensor upper = where(has_minus_sign(x), std::numbers::pi - acute, acute);
    return where(has_minus_sign(y), -upper, upper);
  });
  // a / (a * a + b * b), on a scale where neither square overflows or vanishes.
  static const Pointwise slope([](In a, In b) {
    const Tensor size = maximum(abs(a), abs(b)), u = a / size, v = b / size;
    return where((size == 0) | isinf(size), 0, u / (u * u + v * v) / size);
  });
  const DType dtype = as_floating(Arguments::common_dtype({&ordinate, &abscissa}));
  const auto [y, x] = as_tensors(ordinate, abscissa, core::compute_type(dtype));
  const auto slopes = [y = y, x = x](In g) {
    return std::vector{g * slope(x, y), -g * slope(y, x)};
  };
  return custom_gradient(angle(stop_gradient(y), stop_gradient(x)), {y, x}, slopes).to(dtype);
}

Tensor remainder(Value a, Value b) { return remainder_of(a, b, true); }
Tensor fmod(Value a, Value b) { return remainder_of(a, b, false); }

}  // namespace ferry
