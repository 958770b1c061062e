#pragma once

#include "device/candidate.hpp"

namespace ferry::core::onednn {

/// oneDNN's kernel for a bare Matmul or Convolution, unless all it has is its reference code.
Prepared prepare_kernel(const Problem& problem);

}  // namespace ferry::core::onednn
