#pragma once

#include "ferry/model.hpp"

namespace ferry {

/// Dynamic loss scaling for f16, on the device. Both cells hold nothing if it is not in use.
struct LossScale {
  State factor, good_updates;
  FERRY_LAYER(factor, good_updates)

  static LossScale on(const Device& device);

  /// Moves the factor on after a step, and gives whether that lowered it. The arguments are 0-d
  /// booleans. A step that was skipped for another cause than its gradients leaves it alone.
  Tensor follow(const Tensor& was_taken, const Tensor& overflowed) const;
};

}  // namespace ferry
