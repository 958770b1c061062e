#pragma once

#include <vector>

#include "ferry/model.hpp"

namespace ferry {

/// Dynamic loss scaling for f16, on the device. Both cells hold nothing if it is not in use.
struct LossScale {
  State factor, good_updates;
  FERRY_LAYER(factor, good_updates)

  static LossScale on(const Device& device);

  /// Moves the factor on, and gives whether the update should happen: it is `wanted` (which holds
  /// nothing for true) and no gradient overflowed. One that is not wanted leaves the factor alone.
  Tensor judge(const std::vector<Tensor>& gradients, const Tensor& wanted) const;
};

}  // namespace ferry
