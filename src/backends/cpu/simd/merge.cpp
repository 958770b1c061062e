#include "ir/primitive.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/merge.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferry::core::cpu::simd::HWY_NAMESPACE {
namespace {

template <class T>
[[gnu::flatten]] void merge_sums(void* values, void* /*details*/, const Lanes* from, int64_t count,
                                 int64_t /*had*/, int64_t /*added*/) {
  const Lanes terms = from[0];
  for_each_lane(count, [&](int64_t first, int64_t i) {
    static_cast<T*>(values)[first + i] += lane<T>(terms, first, i);
  });
}

template <class T, bool largest>
[[gnu::flatten]] void merge_extremes(void* values, void* /*details*/, const Lanes* from,
                                     int64_t count, int64_t /*had*/, int64_t /*added*/) {
  const Lanes others = from[0];
  for_each_lane(count, [&](int64_t first, int64_t i) {
    T& best = static_cast<T*>(values)[first + i];
    best = extreme<largest>(best, lane<T>(others, first, i));
  });
}

/// Chan's update, which never subtracts one large square from another.
template <class T>
[[gnu::flatten]] void merge_moments(void* values, void* details, const Lanes* from, int64_t count,
                                    int64_t had, int64_t added) {
  const Lanes means = from[0];
  const Lanes squares = from[1];
  const T share = static_cast<T>(added) / static_cast<T>(had + added);
  const T weight = share * static_cast<T>(had);
  for_each_lane(count, [&](int64_t first, int64_t i) {
    T& mean = static_cast<T*>(values)[first + i];
    const T gap = lane<T>(means, first, i) - mean;
    mean += gap * share;
    static_cast<T*>(details)[first + i] += lane<T>(squares, first, i) + gap * gap * weight;
  });
}

template <bool largest, class T>
HWY_INLINE bool beats(T a, T b) {
  const bool is_no_better = largest ? a <= b : b <= a;
  const bool can_lose = !is_nan(b);
  return can_lose & !is_no_better;
}

template <class T, class Position, bool largest, bool is_ordered>
[[gnu::flatten]] void merge_positions(void* values, void* details, const Lanes* from, int64_t count,
                                      int64_t /*had*/, int64_t /*added*/) {
  const Lanes others = from[0];
  const Lanes other_positions = from[1];
  for_each_lane(count, [&](int64_t first, int64_t i) {
    const T best = static_cast<T*>(values)[first + i];
    const Position position = static_cast<Position*>(details)[first + i];
    const T other = lane<T>(others, first, i);
    const auto other_position = lane<Position>(other_positions, first, i);
    bool wins = beats<largest>(other, best);
    if (!is_ordered) wins |= (other_position < position) & !beats<largest>(best, other);
    static_cast<T*>(values)[first + i] = wins ? other : best;
    static_cast<Position*>(details)[first + i] = wins ? other_position : position;
  });
}

template <class T, bool largest>
MergeLoop position_merge(DType position_type, bool is_ordered) {
  if (position_type == DType::i64) return merge_positions<T, int64_t, largest, false>;
  return is_ordered ? merge_positions<T, int32_t, largest, true>
                    : merge_positions<T, int32_t, largest, false>;
}

MergeLoop find_merge(Reducer reducer, DType type, DType position_type, bool is_ordered) {
  return with_type(type, [&](auto value) -> MergeLoop {
    using T = decltype(value);
    switch (reducer) {
      case Reducer::max: return merge_extremes<T, true>;
      case Reducer::min: return merge_extremes<T, false>;
      case Reducer::argmax: return position_merge<T, true>(position_type, is_ordered);
      case Reducer::argmin: return position_merge<T, false>(position_type, is_ordered);
      case Reducer::variance: return merge_moments<hwy::MakeFloat<T>>;
      default: return merge_sums<Wrapping<T>>;
    }
  });
}

}  // namespace
}  // namespace ferry::core::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry::core::cpu::simd {

HWY_EXPORT(find_merge);

MergeLoop merge_loop(Reducer reducer, DType type, DType position_type, bool is_ordered) {
  return HWY_DYNAMIC_DISPATCH(find_merge)(reducer, type, position_type, is_ordered);
}

}  // namespace ferry::core::cpu::simd
#endif
