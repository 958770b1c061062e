#pragma once

#include <optional>

#include "ferry/tensor.hpp"

namespace ferry {

/// They have to be integers, and in range or ignored. `caller` is a literal.
void check_labels(const char* caller, const Tensor& labels, int64_t classes,
                  const std::optional<int64_t>& ignore = {});

/// `one_hot` without those checks: a label out of range gives a row of NaN. `axis` is not negative.
Tensor unchecked_one_hot(const Tensor& labels, int64_t classes, int axis);

}  // namespace ferry
