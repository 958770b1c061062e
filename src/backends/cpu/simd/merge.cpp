#include <functional>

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

/// Combines `term(i)` for each i, a block's lanes side by side and then as a tree.
template <class T, class Term, class Combine>
HWY_INLINE T folded(int64_t count, T nothing, const Term& term, const Combine& combine) {
  T lanes[block];
#pragma omp simd
  for (int64_t i = 0; i < block; ++i) lanes[i] = nothing;
  int64_t first = 0;
  for (; first + block <= count; first += block) {
#pragma omp simd
    for (int64_t i = 0; i < block; ++i) lanes[i] = combine(lanes[i], term(first + i));
  }
  for (int64_t i = 0; first + i < count; ++i) lanes[i] = combine(lanes[i], term(first + i));
#pragma GCC unroll 5
  for (int64_t half = block / 2; half > 0; half /= 2) {
#pragma omp simd
    for (int64_t i = 0; i < half; ++i) lanes[i] = combine(lanes[i], lanes[i + half]);
  }
  return lanes[0];
}

template <class T>
[[gnu::flatten]] void collapse_sums(void* values, void* /*details*/, int64_t count,
                                    int64_t /*weight*/) {
  T* x = static_cast<T*>(values);
  // Adding -0 changes nothing, not even another -0.
  x[0] = folded(
      count, static_cast<T>(-0.0), [=](int64_t i) { return x[i]; }, std::plus<T>());
}

template <class T, bool largest>
[[gnu::flatten]] void collapse_extremes(void* values, void* /*details*/, int64_t count,
                                        int64_t /*weight*/) {
  T* x = static_cast<T*>(values);
  x[0] = folded(
      count, x[0], [=](int64_t i) { return x[i]; },
      [](T a, T b) { return extreme<largest>(a, b); });
}

/// The mean is taken about the first, so that equal values give just that value.
template <class T>
[[gnu::flatten]] void collapse_moments(void* values, void* details, int64_t count, int64_t weight) {
  T *means = static_cast<T*>(values), *squares = static_cast<T*>(details);
  const T first = means[0], share = 1 / static_cast<T>(count), each = static_cast<T>(weight);
  const T shift = folded(
      count, T{0}, [=](int64_t i) { return (means[i] - first) * share; }, std::plus<T>());
  const T rough = first + shift;
  // A first value that is far from the rest costs that mean digits, which a second pass regains.
  const T mean = rough + folded(
                             count, T{0}, [=](int64_t i) { return (means[i] - rough) * share; },
                             std::plus<T>());
  squares[0] = folded(
      count, T{0},
      [=](int64_t i) { return squares[i] + (means[i] - mean) * (means[i] - mean) * each; },
      std::plus<T>());
  means[0] = mean;
}

CollapseLoop find_collapse(Reducer reducer, DType type) {
  return with_type(type, [&](auto value) -> CollapseLoop {
    using T = decltype(value);
    switch (reducer) {
      case Reducer::max: return collapse_extremes<T, true>;
      case Reducer::min: return collapse_extremes<T, false>;
      case Reducer::argmax:
      case Reducer::argmin: return nullptr;
      case Reducer::variance: return collapse_moments<hwy::MakeFloat<T>>;
      default: return collapse_sums<Wrapping<T>>;
    }
  });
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
HWY_EXPORT(find_collapse);

CollapseLoop collapse_loop(Reducer reducer, DType type) {
  return HWY_DYNAMIC_DISPATCH(find_collapse)(reducer, type);
}

MergeLoop merge_loop(Reducer reducer, DType type, DType position_type, bool is_ordered) {
  return HWY_DYNAMIC_DISPATCH(find_merge)(reducer, type, position_type, is_ordered);
}

}  // namespace ferry::core::cpu::simd
#endif
