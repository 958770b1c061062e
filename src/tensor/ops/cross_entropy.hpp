#pragma once

#include "ferry/tensor.hpp"

namespace ferry {

/// -log_softmax(logits) at each label, in f32 or wider. The labels are i64, and have the logits'
/// shape with size one along the axis, as the result does. Where `counts` is false the result and
/// the gradient are 0, whatever the logits are; it may hold nothing.
///
/// It and its gradient read the logits row by row and store nothing else of their size, so that a
/// plan makes one pass of both.
Tensor label_entropies(const Tensor& logits, const Tensor& labels, int axis, const Tensor& counts);

}  // namespace ferry
