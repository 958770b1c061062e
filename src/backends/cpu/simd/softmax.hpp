#pragma once

// The inner loops of attention, over a row of f32 scores whose count is a multiple of `block`.

#include <cstdint>

namespace ferry::core::cpu::simd {

struct SoftmaxLoops {
  /// It may pass over a NaN.
  float (*largest)(const float* row, int64_t count);
  /// Makes each exp(score * factor - reference) * gain, and returns their sum.
  float (*exponentiate)(float* row, int64_t count, float factor, float reference, float gain);
  /// Makes each weight * (its gradient - delta).
  void (*differentiate)(float* gradients, const float* weights, int64_t count, float delta);
  void (*scale)(float* row, int64_t count, float factor);
};

SoftmaxLoops softmax_loops();

}  // namespace ferry::core::cpu::simd
