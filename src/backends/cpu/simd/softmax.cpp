#include "backends/cpu/simd/softmax.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/softmax.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferry::core::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr Tag<float> tag;

float largest(const float* row, int64_t count) {
  auto top = hn::Set(tag, -INFINITY);
  for (int64_t i = 0; i < count; i += hn::Lanes(tag)) {
    const auto x = hn::LoadU(tag, row + i);
    top = hn::IfThenElse(hn::Gt(x, top), x, top);
  }
  return hn::GetLane(hn::MaxOfLanes(tag, top));
}

float exponentiate(float* row, int64_t count, float factor, float reference, float gain) {
  // Smaller weights count for nothing, and their products would be subnormal, which is slow.
  const auto least = hn::Set(tag, -70), top = hn::Set(tag, reference);
  auto total = hn::Zero(tag);
  for (int64_t i = 0; i < count; i += hn::Lanes(tag)) {
    const auto score = hn::Mul(hn::LoadU(tag, row + i), hn::Set(tag, factor));
    // Equal infinities are 0 apart, as `softmax` has it.
    const auto x = hn::IfThenZeroElse(hn::Eq(score, top), hn::Sub(score, top));
    const auto weight =
        hn::IfThenElse(hn::Ge(x, least), scaled_exp(x, 0), hn::IfThenZeroElse(hn::Lt(x, least), x));
    total = hn::Add(total, weight);
    hn::StoreU(hn::Mul(weight, hn::Set(tag, gain)), tag, row + i);
  }
  return hn::GetLane(hn::SumOfLanes(tag, total));
}

void differentiate(float* gradients, const float* weights, int64_t count, float delta) {
  for_each_index(count, [=](int64_t i) { gradients[i] = weights[i] * (gradients[i] - delta); });
}

void scale(float* row, int64_t count, float factor) {
  for_each_index(count, [=](int64_t i) { row[i] *= factor; });
}

SoftmaxLoops find_softmax() { return {largest, exponentiate, differentiate, scale}; }

}  // namespace
}  // namespace ferry::core::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry::core::cpu::simd {

HWY_EXPORT(find_softmax);

SoftmaxLoops softmax_loops() { return HWY_DYNAMIC_DISPATCH(find_softmax)(); }

}  // namespace ferry::core::cpu::simd
#endif
