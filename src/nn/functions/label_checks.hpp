#pragma once

#include <optional>

#include "ferry/tensor.hpp"

namespace ferry {

/// Throws unless they are integers and, as far as can be seen now, in range or ignored.
void check_labels(const char* caller, const Tensor& labels, int64_t classes,
                  const std::optional<int64_t>& ignore = {});

/// `one_hot` without those checks: a label out of range gives a row of NaN. `axis` is not negative.
Tensor unchecked_one_hot(const Tensor& labels, int64_t classes, int axis);

}  // namespace ferry
