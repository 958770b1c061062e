#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/move.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferry::core::cpu::simd::HWY_NAMESPACE {
namespace {

/// Calls `visit(element of the tile, position in the buffer)`, with a loop of its own for each
/// stride that vectorises.
template <class Visit>
HWY_INLINE void for_each_element(int64_t position, Runs runs, int64_t count, const Visit& visit) {
  for (int64_t done = 0; done < count; done += runs.length) {
    const int64_t start = position + *runs.starts++;
    const int64_t length = std::min(runs.length, count - done);
    if (runs.stride == 1) {
      for_each_index(length, [&](int64_t i) { visit(done + i, start + i); });
    } else if (runs.stride == 0) {
      for_each_index(length, [&](int64_t i) { visit(done + i, start); });
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < length; ++i) visit(done + i, start + i * runs.stride);
    }
  }
}

template <class Format>
[[gnu::flatten]] void load(void* tile, void* buffer, int64_t position, const Runs& runs,
                           int64_t count) {
  auto* to = static_cast<typename Format::Value*>(tile);
  const auto* from = static_cast<const typename Format::Stored*>(buffer);
  for_each_element(position, runs, count,
                   [=](int64_t i, int64_t at) { to[i] = Format::read(from[at]); });
}

template <class Format>
[[gnu::flatten]] void store(void* tile, void* buffer, int64_t position, const Runs& runs,
                            int64_t count) {
  const auto* from = static_cast<const typename Format::Value*>(tile);
  auto* to = static_cast<typename Format::Stored*>(buffer);
  for_each_element(position, runs, count,
                   [=](int64_t i, int64_t at) { to[at] = Format::write(from[i]); });
}

template <class T>
[[gnu::flatten]] void positions(void* tile, void* /*buffer*/, int64_t position, const Runs& runs,
                                int64_t count) {
  for_each_element(position, runs, count,
                   [=](int64_t i, int64_t at) { static_cast<T*>(tile)[i] = static_cast<T>(at); });
}

MoveLoop find_load(DType dtype) {
  return with_format(dtype, [](auto format) -> MoveLoop { return load<decltype(format)>; });
}

MoveLoop find_store(DType dtype) {
  return with_format(dtype, [](auto format) -> MoveLoop { return store<decltype(format)>; });
}

MoveLoop find_count(DType type) {
  return type == DType::i32 ? positions<int32_t> : positions<int64_t>;
}

}  // namespace
}  // namespace ferry::core::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry::core::cpu::simd {

HWY_EXPORT(find_load);
HWY_EXPORT(find_store);
HWY_EXPORT(find_count);

MoveLoop load_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_load)(dtype); }
MoveLoop store_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_store)(dtype); }
MoveLoop iota_loop(DType type) { return HWY_DYNAMIC_DISPATCH(find_count)(type); }

}  // namespace ferry::core::cpu::simd
#endif
