#pragma once

#include "ferry/tensor.hpp"

namespace ferry {

/// The product of two matrices with equal batch axes, as one attention, if they are being traced
/// and one of them is the softmax of another product. Otherwise it holds nothing. Its dtype may be
/// narrower than theirs.
Tensor recognised_attention(const Tensor& left, const Tensor& right);

}  // namespace ferry
