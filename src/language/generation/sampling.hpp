#pragma once

#include <tuple>

#include "ferry/tensor.hpp"

namespace ferry::language {

/// In the order in which they act, which is Transformers'.
struct Sampling {
  double repetition_penalty = 1;
  double temperature = 0;
  int64_t top_k = 0;
  double top_p = 1, min_p = 0;

  auto ferry_members() { return std::tie(repetition_penalty, temperature, top_k, top_p, min_p); }
};

/// A token for each row, as [rows, 1]; or -1 where a logit is NaN, or the largest is infinite.
/// logits, and the boolean `seen` that the penalty needs: [rows, vocabulary]. `uniforms`, which
/// temperatures above 0 need, are [rows, 1] in [0, 1).
Tensor sample(const Tensor& logits, const Sampling& sampling, const Tensor& seen,
              const Tensor& uniforms);

}  // namespace ferry::language
