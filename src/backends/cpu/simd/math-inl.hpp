// Elementary functions. Each has a vector form that is accurate from `lowest` to `highest`; the
// C library takes the rare values outside that range, NaN among them.

#if defined(FERRY_CPU_SIMD_MATH) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_CPU_SIMD_MATH
#undef FERRY_CPU_SIMD_MATH
#else
#define FERRY_CPU_SIMD_MATH
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "backends/cpu/simd/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferry::core::cpu::simd::HWY_NAMESPACE {

template <class T>
using Tag = hn::CappedTag<T, block>;
template <class T>
using Vector = hn::Vec<Tag<T>>;

/// The highest power's coefficient comes first.
template <class T, size_t count>
HWY_INLINE Vector<T> polynomial(const T (&coefficients)[count], Vector<T> x) {
  auto sum = hn::Set(Tag<T>{}, coefficients[0]);
#pragma GCC unroll 8
  for (size_t i = 1; i < count; ++i) sum = hn::MulAdd(sum, x, hn::Set(Tag<T>{}, coefficients[i]));
  return sum;
}

/// exp(x) * 2^`shift`, which must be a normal number. It takes half of Highway's instructions.
HWY_INLINE Vector<float> scaled_exp(Vector<float> x, int shift) {
  const Tag<float> tag;
  const hn::RebindToSigned<Tag<float>> bits;
  // Adding this leaves the nearest integer to x / ln 2 in the low bits.
  const auto rounder = hn::Set(tag, 0x1.8p23f + static_cast<float>(shift));
  const auto rounded = hn::MulAdd(x, hn::Set(tag, std::numbers::log2e_v<float>), rounder);
  const auto twos = hn::Sub(rounded, rounder);
  // ln 2 in two parts, of which the first has an exact product.
  auto rest = hn::NegMulAdd(twos, hn::Set(tag, 0x1.62e4p-1f), x);
  rest = hn::NegMulAdd(twos, hn::Set(tag, 0x1.7f7d1cp-20f), rest);
  constexpr float taylor[] = {1 / 5040.f, 1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 0.5f, 1, 1};
  return hn::BitCast(tag, hn::Add(hn::BitCast(bits, polynomial(taylor, rest)),
                                  hn::ShiftLeft<23>(hn::BitCast(bits, rounded))));
}

template <class T>
struct Exp {
  static constexpr T lowest = -INFINITY, highest = sizeof(T) == 4 ? 88 : 706;
  static Vector<T> vector(Vector<T> x) {
    const Tag<T> tag;
    if constexpr (sizeof(T) == 4) {
      // Results may be subnormal down to exp(-104), and are then rounded by the product.
      const auto is_small = hn::Lt(x, hn::Set(tag, -80));
      if (HWY_LIKELY(hn::AllFalse(tag, is_small))) return scaled_exp(x, 0);
      const auto least = hn::Set(tag, -104);
      const auto factor = hn::IfThenZeroElse(hn::Lt(x, least), hn::Set(tag, 0x1p-32f));
      return hn::IfThenElse(is_small, hn::Mul(scaled_exp(hn::Max(x, least), 32), factor),
                            scaled_exp(x, 0));
    } else {
      return hn::Exp(tag, x);
    }
  }
  static T scalar(T x) { return std::exp(x); }
};

template <class T>
struct Expm1 {
  static constexpr T lowest = -INFINITY, highest = Exp<T>::highest;
  static Vector<T> vector(Vector<T> x) { return hn::Expm1(Tag<T>{}, x); }
  static T scalar(T x) { return std::expm1(x); }
};

template <class T>
struct Log {
  static constexpr T lowest = std::numeric_limits<T>::min();
  static constexpr T highest = std::numeric_limits<T>::max();
  static Vector<T> vector(Vector<T> x) { return hn::Log(Tag<T>{}, x); }
  static T scalar(T x) { return std::log(x); }
};

template <class T>
struct Log1p {
  static constexpr T lowest = -0.99, highest = std::numeric_limits<T>::max();
  static Vector<T> vector(Vector<T> x) { return hn::Log1p(Tag<T>{}, x); }
  static T scalar(T x) { return std::log1p(x); }
};

template <class T>
struct Tanh {
  static constexpr T lowest = -INFINITY, highest = INFINITY;
  static Vector<T> vector(Vector<T> x) { return hn::Tanh(Tag<T>{}, x); }
  static T scalar(T x) { return std::tanh(x); }
};

template <class T>
struct Sigmoid {
  static constexpr T lowest = -INFINITY, highest = INFINITY;
  static Vector<T> vector(Vector<T> x) {
    const auto one = hn::Set(Tag<T>{}, 1), small = Exp<T>::vector(hn::Neg(hn::Abs(x)));
    return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(Tag<T>{})), small, one), hn::Add(one, small));
  }
  static T scalar(T x) { return 1 / (1 + std::exp(-x)); }
};

template <class T>
struct Sin {
  static constexpr T lowest = -39000, highest = 39000;
  static Vector<T> vector(Vector<T> x) { return hn::Sin(Tag<T>{}, x); }
  static T scalar(T x) { return std::sin(x); }
};

template <class T>
struct Cos {
  static constexpr T lowest = -39000, highest = 39000;
  static Vector<T> vector(Vector<T> x) { return hn::Cos(Tag<T>{}, x); }
  static T scalar(T x) { return std::cos(x); }
};

/// For f32 only. The polynomials are least-squares fits, each good to about one epsilon.
template <class T>
struct Erf {
  static constexpr T lowest = -INFINITY, highest = INFINITY;
  static T scalar(T x) { return std::erf(x); }

  static Vector<T> vector(Vector<T> x) {
    // erf(x) / x - 1 in terms of x * x, up to 1.
    constexpr T near[] = {7.88249745e-05, -0.000801885501, 0.00518931216, -0.0268543288,
                          0.112835974,    -0.37612626,     0.128379166};
    // log(1 - erf(x)) in terms of x - 1, from 1 to 4, where erf rounds to 1.
    constexpr T far[] = {0.000153278277, -0.00170857261, 0.00974113308, -0.041419223,
                         -0.843136728,   -2.63896537,    -1.84960556};
    const Tag<T> tag;
    const auto one = hn::Set(tag, 1);
    const auto size = hn::Min(hn::Abs(x), hn::Set(tag, 4));
    const auto small = hn::MulAdd(size, polynomial(near, hn::Mul(size, size)), size);
    const auto large = hn::Sub(one, scaled_exp(polynomial(far, hn::Sub(size, one)), 0));
    return hn::CopySign(hn::IfThenElse(hn::Lt(size, one), small, large), x);
  }
};

template <class Function, class T>
HWY_INLINE void apply_to_vector(T* to, const T* from) {
  const Tag<T> tag;
  const auto x = hn::LoadU(tag, from);
  const auto is_inside = hn::And(hn::Ge(x, hn::Set(tag, Function::lowest)),
                                 hn::Le(x, hn::Set(tag, Function::highest)));
  hn::StoreU(hn::IfThenElse(is_inside, Function::vector(x), x), tag, to);
  if (HWY_LIKELY(hn::AllTrue(tag, is_inside))) return;
  T arguments[block];
  hn::StoreU(x, tag, arguments);
  for (size_t i = 0; i < hn::Lanes(tag); ++i) {
    if (arguments[i] >= Function::lowest && arguments[i] <= Function::highest) continue;
    to[i] = Function::scalar(arguments[i]);
  }
}

/// The last elements go through a padded vector, so that a result never depends on its place.
template <template <class> class Function, class T>
[[gnu::flatten]] void math_loop(void* to, const Lanes* arguments, int64_t count) {
  const int64_t width = hn::Lanes(Tag<T>{});
  const Lanes x = arguments[0];
  const auto from = [&](int64_t first) { return static_cast<const T*>(x.data) + (first & x.mask); };
  int64_t first = 0;
  for (; first + width <= count; first += width)
    apply_to_vector<Function<T>>(static_cast<T*>(to) + first, from(first));
  if (first == count) return;
  T padded[block];
  std::fill(std::copy_n(from(first), count - first, padded), padded + width, T{1});
  apply_to_vector<Function<T>>(padded, padded);
  std::copy_n(padded, count - first, static_cast<T*>(to) + first);
}

}  // namespace ferry::core::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
