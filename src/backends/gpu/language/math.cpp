#include "backends/gpu/language/math.hpp"

#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "backends/gpu/language/emulated.hpp"
#include "backends/gpu/language/inline_ptx.hpp"

namespace ferry::core::gpu {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// The bits of 1 / (2 pi), after a word of zeros for those before the point.
constexpr uint64_t turns_per_radian[] = {0,
                                         0x28be60db9391054a,
                                         0x7f09d5f47d4d3770,
                                         0x36d8a5664f10e410,
                                         0x7f9458eaf7aef158,
                                         0x6dc91b8e909374b8,
                                         0x01924bba82746487,
                                         0x3f877ac72c4a69cf,
                                         0xba208d7d4baed121,
                                         0x3a671c09ad17df90,
                                         0x4e64758e60d4ce7d,
                                         0x272117e2ef7e4a0e,
                                         0xc7fe25fff7816603,
                                         0xfbcbc462d6829b47,
                                         0xdb4d9fb3c9f2c26d,
                                         0xd3d18fd9a797fa8b,
                                         0x5d49eeb1faf97c5e,
                                         0xcf41ce7de294a4ba,
                                         0x9afed7ec47e35742};

struct Format {
  Type real, integer;
  int fraction_bits, bias;

  explicit Format(const Value& x)
      : real(x.type),
        integer(is_single() ? Type::i32 : Type::i64),
        fraction_bits(pick(23, 52)),
        bias(pick(127, 1023)) {}

  bool is_single() const { return real == Type::f32; }
  template <class T>
  T pick(T for_f32, T for_f64) const {
    return is_single() ? for_f32 : for_f64;
  }
  double rounded(long double x) const {
    return is_single() ? static_cast<float>(x) : static_cast<double>(x);
  }
  Value bits(Value x) const { return bit_cast(x, integer); }
  Value fraction_mask() const { return (int64_t{1} << fraction_bits) - 1; }
  Value power_of_two(Value exponent) const {
    return bit_cast((exponent + bias) << fraction_bits, real);
  }
};

bool has_fast_exp2(const Value& x) {
  return x.type == Type::f32 && Kernel::current().target().has_fast_exp2;
}

/// One that is as good for any exponent, and gives subnormal results. Vulkan promises neither.
bool has_native_power_of_two(const Value& x) {
  return has_fast_exp2(x) && Kernel::current().target().language == KernelLanguage::ptx;
}

Value native_power_of_two(const Value& x) {
  const Value result = Kernel::current().new_register(Type::f32);
  add_ptx(ampere, "ex2.approx.f32 $0, $1", {result, x});
  return result;
}

/// It came with the same generation as that.
Value native_extreme(const std::string& name, const Value& a, const Value& b) {
  const Value result = Kernel::current().new_register(Type::f32);
  add_ptx(ampere, name + ".NaN.f32 $0, $1, $2", {result, a, b});
  return result;
}

/// The polynomial in x - `low` that meets `f` at Chebyshev's points between `low` and `high`.
Value interpolated(Value x, double low, double high, int degree, long double (*f)(long double)) {
  std::vector<long double> points;
  std::vector<long double> terms;
  for (int i = 0; i <= degree; ++i) {
    points.push_back((high - low) * (1 - std::cos(std::numbers::pi * (i + 0.5L) / (degree + 1))) /
                     2);
    terms.push_back(f(low + points.back()));
  }
  // Newton's divided differences, and then his form multiplied out.
  for (int order = 1; order <= degree; ++order) {
    for (int i = degree; i >= order; --i)
      terms[i] = (terms[i] - terms[i - 1]) / (points[i] - points[i - order]);
  }
  for (int order = degree - 1; order >= 0; --order) {
    for (int i = order; i < degree; ++i) terms[i] -= points[order] * terms[i + 1];
  }
  if (low != 0) x = x - low;
  Value sum = convert(static_cast<double>(terms[degree]), x.type);
  for (int i = degree - 1; i >= 0; --i) sum = multiply_add(x, sum, static_cast<double>(terms[i]));
  return sum;
}

Value with_sign_of(Value magnitude, Value x) {
  const Format format(x);
  return select(format.bits(x) < 0, -magnitude, magnitude);
}

/// The sum of coefficient(k) * x^k for k below `terms`.
template <class Coefficient>
Value series(Value x, int terms, const Coefficient& coefficient) {
  Value sum = coefficient(terms - 1);
  for (int k = terms - 2; k >= 0; --k) sum = multiply_add(x, sum, coefficient(k));
  return sum;
}

double inverse_factorial(int n) { return 1 / std::tgamma(n + 1); }
double alternating(int k) { return k % 2 == 0 ? 1 : -1; }

/// e^x as 2^exponent * (1 + excess).
struct Exponential {
  Format format;
  Value exponent, excess;

  explicit Exponential(Value x, Value correction = 0.0) : format(x) {
    const double limit = format.pick(105, 750);
    const Value clamped = select(abs(x) > limit, with_sign_of(convert(limit, x.type), x), x);
    const Value n = rint(clamped * std::numbers::log2e);
    const double ln2 = format.rounded(std::numbers::ln2_v<long double>);
    const auto ln2_rest = static_cast<double>(std::numbers::ln2_v<long double> - ln2);
    const Value r = fma(n, -ln2_rest, fma(n, -ln2, clamped)) + correction;
    exponent = convert(n, format.integer);
    excess = fma(r * r,
                 series(r, format.pick(6, 12), [](int k) { return inverse_factorial(k + 2); }), r);
  }

  /// Scales in two steps, since 2^exponent itself may not be representable.
  Value value() const {
    const Value half = ((exponent + 2048) >> 1) - 1024;
    return (excess + 1.0) * format.power_of_two(half) * format.power_of_two(exponent - half);
  }
};

/// For a positive, finite x = m * 2^e: e ln 2 + 2 atanh((m - 1) / (m + 1)).
Pair precise_log(Value x) {
  const Format format(x);
  const Value is_tiny = x < std::ldexp(1.0, 1 - format.bias);
  const Value bits = format.bits(select(is_tiny, x * 0x1p64, x));
  const Value one = format.bits(convert(1.0, x.type));
  const Value significand = bit_cast((bits & format.fraction_mask()) | one, x.type);
  const Value is_high = significand > std::numbers::sqrt2;
  const Value m = select(is_high, significand * 0.5, significand);
  const Value e = convert(
      (bits >> format.fraction_bits) - format.bias + select(is_high, 1, 0) - select(is_tiny, 64, 0),
      x.type);

  const Pair divisor = exact_sum(m, convert(1.0, x.type));
  const Value s = (m - 1.0) / divisor.high;
  const Value s_rest = (fma(-s, divisor.high, m - 1.0) - s * divisor.low) / divisor.high;
  const Value z = s * s;
  const Value tail = s * z * series(z, format.pick(5, 11), [](int k) { return 2.0 / (2 * k + 3); });

  // A short first part makes its product with the exponent exact.
  const double ln2 = format.pick(0x1.62e4p-1, 0x1.62e42feep-1);
  const double ln2_rest = format.pick(0x1.7f7d1cf79abcap-20, 0x1.a39ef35793c76p-33);
  const Pair sum = exact_sum(e * ln2, s + s);
  return exact_sum(sum.high, fma(s_rest, fma(z, 2.0, 2.0), fma(e, ln2_rest, sum.low)) + tail);
}

Value with_log_edges(Value x, Value ordinary) {
  return select(x > 0.0, select(x == infinity, x, ordinary),
                select(x == 0.0, convert(-infinity, x.type), not_a_number));
}

/// Interpolates `f` on [low, high] by as many Chebyshev polynomials as the precision needs.
template <class Function>
Value chebyshev(Value x, double low, double high, const Function& f) {
  constexpr int nodes = 32;
  std::vector<double> coefficients;
  for (int k = 0; k < nodes; ++k) {
    long double sum = 0;
    for (int j = 0; j < nodes; ++j) {
      const long double angle = std::numbers::pi_v<long double> * (j + 0.5L) / nodes;
      sum += f((low + (high + 0.0L) + std::cos(angle) * (high - (low + 0.0L))) / 2) *
             std::cos(k * angle);
    }
    coefficients.push_back(static_cast<double>(sum * (k == 0 ? 1 : 2) / nodes));
  }
  while (std::abs(coefficients.back()) < Format(x).pick(1e-8, 2e-17)) coefficients.pop_back();

  const Value t = (x - (low + high) / 2) * (2 / (high - low));
  Value next = convert(0, x.type);
  Value after = next;
  for (size_t k = coefficients.size() - 1; k > 0; --k) {
    after = std::exchange(next, multiply_add(t + t, next, coefficients[k] - after));
  }
  return multiply_add(t, next, coefficients[0] - after);
}

/// Payne and Hanek's method: only a window of 1 / (2 pi)'s bits matters for a large x. Returns the
/// fraction of a turn, in units of 2^-64.
Value fraction_of_turn(Value x) {
  const Format format(x);
  const Value bits = convert(format.bits(x), Type::i64);
  const Value significand = (bits & format.fraction_mask()) | (format.fraction_mask() + 1);
  const Value position = (bits >> format.fraction_bits) - (format.bias + format.fraction_bits - 64);
  Values words(3, convert(0, Type::i64));
  for (int word = 0; word <= format.pick(2, 16); ++word) {
    const Value is_first = (position >> 6) == word;
    for (int i = 0; i < 3; ++i) words[i] = select(is_first, turns_per_radian[word + i], words[i]);
  }
  const Value shift = position & 63;
  const auto window = [&](int i) {
    return (words[i] << shift) | ((words[i + 1] >> 1) >> (63 - shift));
  };
  return significand * window(0) + multiply_high(significand, window(1));
}

/// sin(x + quarter_turns * pi / 2), for an x that is not negative.
Value shifted_sine(Value x, int quarter_turns) {
  const Format format(x);
  const Value n = rint(x * (2 / std::numbers::pi));
  // pi / 2 in three parts.
  Value near = fma(n, -format.pick(0x1.921fb6p0, 0x1.921fb54442d18p0), x);
  near = fma(n, -format.pick(-0x1.777a5cp-25, 0x1.1a62633145c07p-54), near);
  near = fma(n, -format.pick(-0x1.ee59dap-50, -0x1.f1976b7ed8fbcp-110), near);
  const Variable rest(near);
  const Variable quadrant(convert(n, Type::i32));
  when((x > format.pick(1e5, 1e9)) & (x < infinity), [&] {
    const Value turn = fraction_of_turn(x);
    quadrant.set((turn + (int64_t{1} << 61)) >> 62);
    rest.set(convert(turn << 2, x.type) * (std::numbers::pi * 0x1p-65));
  });

  const Value r = rest.get();
  const Value z = r * r;
  const auto taylor = [&](int first_power) {
    return series(z, format.pick(5, 8),
                  [=](int k) { return -alternating(k) * inverse_factorial(2 * k + first_power); });
  };
  const Value q = quadrant.get() + quarter_turns;
  const Value magnitude = select((q & 1) == 0, fma(r * z, taylor(3), r), fma(z, taylor(2), 1.0));
  return select((q & 2) == 0, magnitude, -magnitude);
}

}  // namespace

Value larger_or_nan(Value a, Value b) {
  return has_native_power_of_two(a) ? native_extreme("max", a, b)
                                    : select((a < b) | is_nan(b), b, a);
}

Value smaller_or_nan(Value a, Value b) {
  return has_native_power_of_two(a) ? native_extreme("min", a, b)
                                    : select((b < a) | is_nan(b), b, a);
}

Value exp(Value x) {
  if (!has_native_power_of_two(x)) return Exponential(x).value();
  // The rounding of the exponent would be magnified, so what it lost is put back afterwards.
  constexpr double high = std::numbers::log2e_v<float>;
  const Value exponent = x * high;
  const Value lost = fma(x, std::numbers::log2e - high, fma(x, high, -exponent));
  // Far out, where the power is 0 or infinite, that may be anything.
  const Value bounded = smaller(larger(lost, -1.0), 1.0);
  return native_power_of_two(exponent) * fma(bounded, std::numbers::ln2, 1.0);
}

Value exp2(Value x) {
  return has_fast_exp2(x) ? compute_since_ampere(Op::fast_exp2, Type::f32, {x})
                          : exp(x * std::numbers::ln2);
}

Value expm1(Value x) {
  const Exponential e(x);
  const Value scale = e.format.power_of_two(e.exponent);
  const Value moderate = select(x == 0.0, x, fma(scale, e.excess, scale - 1.0));
  return select(abs(x) < 40.0, moderate, e.value() - 1.0);
}

Value log(Value x) { return with_log_edges(x, precise_log(x).high); }

Value log1p(Value x) {
  const Pair u = exact_sum(x, convert(1.0, x.type));
  const Pair logarithm = precise_log(u.high);
  return select(u.high == 1.0, x,
                with_log_edges(u.high, logarithm.high + (logarithm.low + u.low / u.high)));
}

Value pow(Value base, Value exponent) {
  const Value size = abs(base);
  const Pair logarithm = precise_log(size);
  const Value high = with_log_edges(size, logarithm.high);
  const Value product = exponent * high;
  const Value rest = fma(exponent, logarithm.low, fma(exponent, high, -product));
  const Value magnitude = Exponential(product, select(abs(product) < 1e3, rest, 0.0)).value();

  const Value is_whole = floor(exponent) == exponent;
  const Value is_odd = is_whole & (floor(exponent * 0.5) != exponent * 0.5);
  Value result = select(size == 1.0, 1.0, magnitude);
  result = select(is_odd, with_sign_of(result, base), result);
  result = select((base < 0.0) & (size < infinity) & !is_whole, not_a_number, result);
  return select(exponent == 0.0, 1.0, result);
}

Value tanh(Value x) {
  const Value grown = expm1(abs(x) * 2.0);
  return with_sign_of(select(abs(x) > 20.0, 1.0, grown / (grown + 2.0)), x);
}

Value sigmoid(Value x) {
  const Value small = exp(-abs(x));
  return select(x < 0.0, small, 1.0) / (1.0 + small);
}

Value erf(Value x) {
  const Value size = abs(x);
  if (x.type == Type::f32) {
    const Value near = x * interpolated(x * x, 0, 1, 6, [](long double u) {
                         return std::erf(std::sqrt(u)) / std::sqrt(u);
                       });
    const Value tail = exp2(interpolated(select(size > 4.0, 4.0, size), 1, 4, 8,
                                         [](long double at) { return std::log2(std::erfc(at)); }));
    return select(size < 1.0, near, with_sign_of(1.0 - tail, x));
  }
  const Value near_zero =
      size * series(x * x, 19, [](int k) {
        return 2 * std::numbers::inv_sqrtpi * alternating(k) * inverse_factorial(k) / (2 * k + 1);
      });
  // erfc(x) e^(x^2) is very smooth as a function of 1 / (x + 3).
  constexpr double saturated = 6;
  const Value scaled_tail =
      chebyshev(1.0 / (size + 3.0), 1 / (saturated + 3), 0.25, [](long double u) {
        const long double at = 1 / u - 3;
        return std::erfc(at) * std::exp(at * at);
      });
  const Value far = select(size > saturated, 1.0, 1.0 - exp(-(x * x)) * scaled_tail);
  return with_sign_of(select(size < 1.0, near_zero, far), x);
}

Value sin(Value x) { return with_sign_of(shifted_sine(abs(x), 0), x); }

Value cos(Value x) { return shifted_sine(abs(x), 1); }

// The instructions flush what is subnormal, and bf16 has such numbers. So in these two it is a last
// product that makes them.

Value rough_exp(Value x) {
  const Value root = exp2(x * (std::numbers::log2e / 2));
  return root * root;
}

Value rough_sigmoid(Value x) {
  const Value divisor = exp2(fma(x, -std::numbers::log2e, -8.0)) + 0x1p-8;
  return compute_since_ampere(Op::fast_reciprocal, Type::f32, {divisor}) * 0x1p-8;
}

Value rough_erf(Value x) {
  // log2(1 - erf(x)) / x, fitted for the least largest error in erf, which is 6e-7.
  constexpr double fit[] = {-1.62788901, -0.918509366, -0.148665626, 0.0295900394, -0.00294415695};
  const Value size = abs(x);
  const Value magnitude = 1.0 - exp2(size * series(size, 5, [&](int k) { return fit[k]; }));
  return bit_cast(bit_cast(magnitude, Type::i32) | (bit_cast(x, Type::i32) & INT32_MIN), Type::f32);
}

}  // namespace ferry::core::gpu
