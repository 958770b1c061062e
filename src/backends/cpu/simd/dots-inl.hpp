// Ways to add the dot products of words to a vector of sums. Highway includes this again for each
// instruction set. It has no target for the extensions that some of them need, so those are
// written in assembly, and chosen at run time.

#if defined(FERRY_CPU_SIMD_DOTS) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_CPU_SIMD_DOTS
#undef FERRY_CPU_SIMD_DOTS
#else
#define FERRY_CPU_SIMD_DOTS
#endif

#include <cstring>

#include "backends/cpu/simd/loops-inl.hpp"
#include "platform/machine/instructions.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferry::core::cpu::simd::HWY_NAMESPACE {

template <class T>
using VectorOf = hn::Vec<hn::ScalableTag<T>>;

template <class T>
HWY_INLINE VectorOf<T> broadcast_word(const void* address) {
  T word;
  std::memcpy(&word, address, sizeof word);
  return hn::Set(hn::ScalableTag<T>(), word);
}

template <class T>
struct RealDot {
  using Word = T;
  static HWY_INLINE VectorOf<T> add(VectorOf<T> sums, VectorOf<T> a, VectorOf<T> b) {
    return hn::MulAdd(a, b, sums);
  }
};

/// Of four unsigned bytes in `a` with four signed ones in `b`. It does without vpmaddubsw, which
/// saturates.
struct ByteDot {
  using Word = int32_t;
  using V = VectorOf<Word>;
  static HWY_INLINE V add(V sums, V a, V b) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    const hn::ScalableTag<int16_t> signs;
    const hn::ScalableTag<uint16_t> bits;
    const auto pairs = hn::BitCast(bits, a);
    const auto weights = hn::BitCast(signs, b);
    const auto madd = [](auto x, auto y) HWY_ATTR {
#if HWY_TARGET == HWY_AVX3
      return V{_mm512_madd_epi16(x.raw, y.raw)};
#else
      return V{_mm256_madd_epi16(x.raw, y.raw)};
#endif
    };
    const V even =
        madd(hn::And(pairs, hn::Set(bits, 0xff)), hn::ShiftRight<8>(hn::ShiftLeft<8>(weights)));
    return hn::Add(sums, hn::Add(even, madd(hn::ShiftRight<8>(pairs), hn::ShiftRight<8>(weights))));
#else
    const V byte = hn::Set(hn::ScalableTag<Word>(), 0xff);
#pragma GCC unroll 4
    for (int shift = 0; shift < 32; shift += 8) {
      sums = hn::Add(sums, hn::Mul(hn::And(hn::ShiftRightSame(a, shift), byte),
                                   hn::ShiftRight<24>(hn::ShiftLeftSame(b, 24 - shift))));
    }
    return sums;
#endif
  }
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
struct VnniDot {
  using Word = int32_t;
  using V = VectorOf<Word>;
  static HWY_INLINE V add(V sums, V a, V b) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(a.raw), "x"(b.raw));
#endif
    return sums;
  }
};
#endif

#if HWY_TARGET == HWY_AVX3
struct Bf16Dot {
  using Word = float;
  using V = VectorOf<Word>;
  static HWY_INLINE V add(V sums, V a, V b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
    return sums;
  }
};
#endif

/// Calls `choose` with the fastest dot product of bytes that this processor has.
template <class Choose>
auto with_byte_dot(const Choose& choose) {
#if HWY_TARGET == HWY_AVX3
  if (instruction_sets().avx512_vnni) return choose(VnniDot{});
#elif HWY_TARGET == HWY_AVX2
  if (instruction_sets().avx_vnni) return choose(VnniDot{});
#endif
  return choose(ByteDot{});
}

}  // namespace ferry::core::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
