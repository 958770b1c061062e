#pragma once

#include "backends/cpu/gemm/epilogue.hpp"
#include "backends/cpu/gemm/left_factor.hpp"
#include "backends/cpu/gemm/right_factor.hpp"

namespace ferry::core::cpu {

/// One contraction of a problem whose prologues are plain. If its factors are integers, the problem
/// has an IntegerProduct's inputs.
class Gemm {
 public:
  /// The columns of a depthwise one are its channels. What it prepacks starts at `offset`.
  Gemm(const Problem& problem, const Contraction& contraction, const simd::Microkernel& microkernel,
       bool is_depthwise, int64_t offset);

  const RightFactor& right() const { return right_; }
  /// About how long it takes.
  double cycles() const { return cycles_; }
  void run(std::span<const Buffer> buffers, const Epilogue& epilogue) const;

 private:
  class Worker;

  simd::Microkernel microkernel_;
  bool is_depthwise_;
  LeftFactor left_;
  RightFactor right_;
  int64_t batches_, rows_;
  int64_t splits_ = 1;  ///< Of K, among tasks.
  int64_t left_zero_offset_ = 0;
  double cycles_;
};

}  // namespace ferry::core::cpu
