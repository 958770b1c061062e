#include "backends/cpu/simd/chain.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/chain.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferry::core::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr bool is_x86 = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2;

/// A power of two of elements, which start at a multiple of that.
template <class Tag, int vectors>
class Stretch {
 public:
  static constexpr int64_t lanes = hn::MaxLanes(Tag()), size = vectors * lanes;

  HWY_INLINE Stretch(const Lanes* arguments, int64_t first) : next_(arguments), first_(first) {
    const Source start = take();
#pragma GCC unroll 16
    for (int i = 0; i < vectors; ++i) x_[i] = start[i];
  }

  HWY_INLINE void follow(Link link) {
    using enum Link;
    switch (link) {
      case from_integer: return each<from_integer, 0>();
      case round_to_bf16: return each<round_to_bf16, 0>();
      case to_integer: return each<to_integer, 0>();
      case at_least: return each<at_least, 1>();
      case at_most: return each<at_most, 1>();
      case add: return each<add, 1>();
      case subtract: return each<subtract, 1>();
      case subtract_from: return each<subtract_from, 1>();
      case multiply: return each<multiply, 1>();
      case divide: return each<divide, 1>();
      case maximum: return each<maximum, 1>();
      case minimum: return each<minimum, 1>();
      case replace_if_below: return each<replace_if_below, 2>();
      case replace_if_not_above: return each<replace_if_not_above, 2>();
      case replace_if_above: return each<replace_if_above, 2>();
      case replace_if_not_below: return each<replace_if_not_below, 2>();
      case replace_if_less: return each<replace_if_less, 3>();
      case replace_if_less_equal: return each<replace_if_less_equal, 3>();
      case keep_if_less: return each<keep_if_less, 3>();
      case keep_if_less_equal: return each<keep_if_less_equal, 3>();
    }
  }

  HWY_INLINE void store(float* to) const {
#pragma GCC unroll 16
    for (int i = 0; i < vectors; ++i) hn::StoreU(x_[i], Tag(), to + first_ + i * lanes);
  }

 private:
  using V = hn::Vec<Tag>;

  struct Source {
    const float* start = nullptr;
    int64_t mask = 0;

    /// Values repeat only after whole blocks.
    HWY_INLINE V operator[](int i) const {
      return hn::LoadU(Tag(), start + (i * lanes / block * block & mask) + i * lanes % block);
    }
  };

  HWY_INLINE Source take() {
    const auto [data, mask] = *next_++;
    const float* start = static_cast<const float*>(data) + (first_ & mask);
    // GCC would otherwise add that offset again for each vector.
    asm("" : "+r"(start));
    return {start, mask};
  }

  template <Link link, int arity>
  HWY_INLINE void each() {
    const Source a = arity > 0 ? take() : Source();
    const Source b = arity > 1 ? take() : Source();
    const Source c = arity > 2 ? take() : Source();
#pragma GCC unroll 16
    for (int i = 0; i < vectors; ++i) {
      x_[i] = applied<link>(x_[i], arity > 0 ? a[i] : x_[i], arity > 1 ? b[i] : x_[i],
                            arity > 2 ? c[i] : x_[i]);
    }
  }

  static HWY_INLINE V rounded_to_bf16(V x) {
    const hn::RebindToUnsigned<Tag> tag;
    const auto bits = hn::BitCast(tag, x);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(tag, 1));
    const auto rounded =
        hn::And(hn::Add(hn::Add(bits, hn::Set(tag, 0x7fff)), odd), hn::Set(tag, 0xffff0000));
    return hn::IfThenElse(hn::Eq(x, x), hn::BitCast(Tag(), rounded),
                          hn::BitCast(Tag(), hn::Set(tag, 0x7fc00000)));
  }

  template <Link link>
  static HWY_INLINE V applied(V x, V a, V b, V c) {
    using enum Link;
    switch (link) {
      case from_integer: return hn::ConvertTo(Tag(), hn::BitCast(hn::RebindToSigned<Tag>(), x));
      case round_to_bf16: return rounded_to_bf16(x);
      case to_integer:
        return hn::BitCast(
            Tag(), hn::ConvertTo(hn::RebindToSigned<Tag>(), hn::IfThenElseZero(hn::Eq(x, x), x)));
      // x86 gives the second argument if the two are equal or unordered.
      case at_least: return is_x86 ? hn::Max(a, x) : hn::IfThenElse(hn::Lt(x, a), a, x);
      case at_most: return is_x86 ? hn::Min(a, x) : hn::IfThenElse(hn::Lt(a, x), a, x);
      case add: return hn::Add(x, a);
      case subtract: return hn::Sub(x, a);
      case subtract_from: return hn::Sub(a, x);
      case multiply: return hn::Mul(x, a);
      case divide: return hn::Div(x, a);
      case maximum: return hn::IfThenElse(hn::Or(hn::Lt(x, a), hn::IsNaN(a)), a, x);
      case minimum: return hn::IfThenElse(hn::Or(hn::Lt(a, x), hn::IsNaN(a)), a, x);
      case replace_if_below: return hn::IfThenElse(hn::Lt(x, a), b, x);
      case replace_if_not_above: return hn::IfThenElse(hn::Le(x, a), b, x);
      case replace_if_above: return hn::IfThenElse(hn::Lt(a, x), b, x);
      case replace_if_not_below: return hn::IfThenElse(hn::Le(a, x), b, x);
      case replace_if_less: return hn::IfThenElse(hn::Lt(a, b), c, x);
      case replace_if_less_equal: return hn::IfThenElse(hn::Le(a, b), c, x);
      case keep_if_less: return hn::IfThenElse(hn::Lt(a, b), x, c);
      default: return hn::IfThenElse(hn::Le(a, b), x, c);
    }
  }

  const Lanes* next_;
  int64_t first_;
  V x_[vectors];
};

/// Does all the whole stretches from `first` on, and gives where they end.
template <class Kind>
HWY_INLINE int64_t follow_stretches(float* to, const Lanes* arguments, int64_t first, int64_t count,
                                    std::span<const Link> links) {
  for (; first + Kind::size <= count; first += Kind::size) {
    Kind stretch(arguments, first);
    for (const Link link : links) stretch.follow(link);
    stretch.store(to);
  }
  return first;
}

void follow_chain(void* result, const Lanes* arguments, int64_t count,
                  std::span<const Link> links) {
  using Whole = hn::CappedTag<float, block>;
  auto* to = static_cast<float*>(result);
  int64_t done =
      follow_stretches<Stretch<Whole, has_32_registers ? 16 : 8>>(to, arguments, 0, count, links);
  done = follow_stretches<Stretch<Whole, 4>>(to, arguments, done, count, links);
  done = follow_stretches<Stretch<Whole, 1>>(to, arguments, done, count, links);
  follow_stretches<Stretch<hn::CappedTag<float, 1>, 1>>(to, arguments, done, count, links);
}

ChainLoop find_chain() { return follow_chain; }

}  // namespace
}  // namespace ferry::core::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry::core::cpu::simd {

HWY_EXPORT(find_chain);

ChainLoop chain_loop() { return HWY_DYNAMIC_DISPATCH(find_chain)(); }

}  // namespace ferry::core::cpu::simd
#endif
