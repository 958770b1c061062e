#pragma once

// A loss takes (prediction, target) and gives their mean as a scalar, in f32 or wider.
// The mean of nothing is 0.

#include <optional>

#include "ferry/tensor.hpp"

namespace ferry {

/// Integer labels [...] as f32 [..., classes]: 1 at the label, else 0.
/// A label outside 0 to classes - 1 throws. On a GPU or inside `compile`, where it cannot be read
/// without waiting, its row is NaN.
Tensor one_hot(const Tensor& labels, int64_t classes);

/// The mean of (prediction - target)^2. Their shapes are equal.
Tensor mse(const Tensor& prediction, const Tensor& target);

struct ClassLossOptions {
  int axis = -1;  ///< The axis of the classes: 1 for images.
  /// Samples with this index as their label count for nothing.
  std::optional<int64_t> ignore = {};
};

/// The mean over samples of -sum(target * log_softmax(logits)).
/// `labels` holds integer indices, with the logits' shape less the axis of the classes; or one-hot
/// or soft targets, with the logits' shape. An index out of range is treated as by `one_hot`: it
/// throws, or makes the loss and its gradient NaN.
Tensor logit_cross_entropy(const Tensor& logits, const Tensor& labels);
Tensor logit_cross_entropy(const Tensor& logits, const Tensor& labels,
                           const ClassLossOptions& options);

}  // namespace ferry
