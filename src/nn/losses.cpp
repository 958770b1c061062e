#include "ferry/losses.hpp"

#include <algorithm>
#include <limits>

#include "base/format.hpp"
#include "ferry/activations.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "nn/precision.hpp"
#include "tensor/data.hpp"

namespace ferry {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

void check_indices(const char* caller, const Tensor& labels, int64_t classes,
                   const std::optional<int64_t>& ignore) {
  if (is_floating(labels.dtype())) {
    throw ShapeError(
        fmt::format("{}: expected integer labels, found {}. Convert them with .to(DType::i64).",
                    caller, labels.dtype()));
  }
  if (labels.device() != Device() || Internals::data(labels).is_traced()) return;
  for (const int64_t label : labels.to_vector<int64_t>()) {
    if ((label >= 0 && label < classes) || label == ignore) continue;
    throw Error(fmt::format("{}: expected labels from 0 to {} for {} classes, found {}.", caller,
                            classes - 1, classes, label));
  }
}

/// One-hot f32, with the classes as a new axis. A label out of range gives a row of NaN.
Tensor encode(const Tensor& labels, int64_t classes, int axis) {
  const Tensor label = unsqueeze(labels.to(DType::i64), axis);
  Shape along_axis;
  for (int i = 0; i < label.rank(); ++i) along_axis.push_back(i == axis ? classes : 1);
  const Tensor index = reshape(arange(classes).to(labels.device()), along_axis);
  return where((label >= 0) & (label < classes), (label == index).to(DType::f32), not_a_number);
}

/// The cross entropy, summed over the samples.
Tensor total_cross_entropy(const Tensor& logits, const Tensor& targets, int axis) {
  // A class that is masked with a logit of -infinity costs nothing unless it is the target.
  static const Pointwise cost([](const Tensor& target, const Tensor& log_probability) {
    return target * where((target == 0) & (log_probability == -infinity), 0, -log_probability);
  });
  const Tensor log_probabilities = log_softmax(widened(logits), axis);
  return sum(cost(targets.to(log_probabilities.dtype()), log_probabilities));
}

Shape without_axis(const Shape& shape, int axis) {
  Shape rest;
  for (int i = 0; i < shape.rank(); ++i) {
    if (i != axis) rest.push_back(shape[i]);
  }
  return rest;
}

}  // namespace

Tensor one_hot(const Tensor& labels, int64_t classes) {
  if (classes < 1) {
    throw ShapeError(fmt::format("one_hot: expected at least one class, found {}.", classes));
  }
  check_indices("one_hot", labels, classes, {});
  return encode(labels, classes, labels.rank());
}

Tensor mse(const Tensor& prediction, const Tensor& target) {
  if (prediction.shape() != target.shape()) {
    throw ShapeError(fmt::format(
        "mse: expected a target of the prediction's shape {}, found {}. Reshape one of them.",
        prediction.shape(), target.shape()));
  }
  return mean(square(widened(prediction) - widened(target)));
}

Tensor logit_cross_entropy(const Tensor& logits, const Tensor& labels) {
  return logit_cross_entropy(logits, labels, {});
}

Tensor logit_cross_entropy(const Tensor& logits, const Tensor& labels,
                           const ClassLossOptions& options) {
  const int axis = resolve_axis(options.axis, logits.shape());
  const int64_t classes = logits.size(axis);
  const Shape samples = without_axis(logits.shape(), axis);
  const int64_t count = std::max<int64_t>(samples.elements(), 1);

  if (labels.shape() == logits.shape()) {
    if (options.ignore.has_value()) {
      throw Error("logit_cross_entropy: `ignore` needs labels that are indices, not one-hot.");
    }
    return total_cross_entropy(logits, labels, axis) / count;
  }
  if (labels.shape() != samples) {
    throw ShapeError(fmt::format(
        "logit_cross_entropy: expected labels of shape {} (indices) or {} (one-hot), found {}. "
        "The classes lie along axis {} of the logits; {{.axis = ...}} names another.",
        samples, logits.shape(), labels.shape(), axis));
  }
  check_indices("logit_cross_entropy", labels, classes, options.ignore);
  const Tensor targets = encode(labels, classes, axis);
  if (!options.ignore.has_value()) return total_cross_entropy(logits, targets, axis) / count;

  // The logits of an ignored sample may be anything, NaN included.
  const Tensor counts = unsqueeze(labels.to(DType::i64) != *options.ignore, axis);
  return total_cross_entropy(where(counts, logits, 0), where(counts, targets, 0), axis) /
         maximum(sum(counts), 1);
}

}  // namespace ferry
