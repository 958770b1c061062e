#pragma once

#include <string>

#include "ferry/tensor.hpp"

namespace ferry {

/// The array in an IDX file (MNIST's format), gzipped or not.
Tensor read_idx(const std::string& path);

}  // namespace ferry
