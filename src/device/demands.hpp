#pragma once

#include <cstdint>

namespace ferry::core {

/// What the caller asks of a kernel besides the right answer.
struct Demands {
  /// It will run many times, so a kernel compiled for its exact sizes will pay.
  bool recurs = false;
  /// f32 products may round their factors to TF32.
  bool allow_tf32 = false;
  /// The same inputs must give the same bits on every run.
  bool deterministic = false;
  /// The most workspace that a candidate may want for itself.
  int64_t workspace_limit = int64_t{1} << 30;
  /// It recurs with other sizes, so it wants the same kernels for all, and no time goes on tuning.
  bool sizes_vary = false;

  bool operator==(const Demands&) const = default;
};

}  // namespace ferry::core
