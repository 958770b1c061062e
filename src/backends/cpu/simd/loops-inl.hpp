// What the inner loops share. Highway includes it again for each instruction set.

#if defined(FERRY_CPU_SIMD_LOOPS) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_CPU_SIMD_LOOPS
#undef FERRY_CPU_SIMD_LOOPS
#else
#define FERRY_CPU_SIMD_LOOPS
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <type_traits>

#include "backends/cpu/simd/simd.hpp"
#include "base/half.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferry::core::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// x86 has only 16 vector registers before AVX-512.
constexpr bool has_32_registers = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;

/// Calls `visit(first, i)` for each element first + i below `count`, where the elements that share
/// a `first` lie in one block. The compiler turns the inner loops into vector instructions.
template <class Visit>
HWY_INLINE void for_each_lane(int64_t count, const Visit& visit) {
  constexpr int64_t short_block = 8;
  int64_t first = 0;
  for (; first + block <= count; first += block) {
#pragma omp simd
    for (int64_t i = 0; i < block; ++i) visit(first, i);
  }
  for (; first + short_block <= count; first += short_block) {
#pragma omp simd
    for (int64_t i = 0; i < short_block; ++i) visit(first, i);
  }
  for (int64_t i = 0; i < count - first; ++i) visit(first, i);
}

template <class Visit>
HWY_INLINE void for_each_index(int64_t count, const Visit& visit) {
  for_each_lane(count, [&](int64_t first, int64_t i) { visit(first + i); });
}

template <class T>
HWY_INLINE T lane(Lanes lanes, int64_t first, int64_t i) {
  return (static_cast<const T*>(lanes.data) + (first & lanes.mask))[i];
}

/// Calls `choose` with a value of the compute type.
template <class Choose>
auto with_type(DType type, const Choose& choose) {
  return with_format(type, [&](auto format) { return choose(typename decltype(format)::Value{}); });
}

/// The type in which sums and products of a T wrap instead of overflowing.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, hwy::MakeUnsigned<T>, T>;

template <class T>
HWY_INLINE bool is_nan(T x) {
  if constexpr (std::is_integral_v<T>) {
    return false;
  } else {
    return __builtin_isnan(x);
  }
}

/// The larger, or with `largest` false the smaller; NaN if either is.
template <bool largest, class T>
HWY_INLINE T extreme(T a, T b) {
  const T ordinary = (largest ? a < b : b < a) ? b : a;
  return is_nan(b) ? b : ordinary;
}

}  // namespace ferry::core::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
