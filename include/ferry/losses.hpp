#pragma once

// A loss takes a prediction p and a target y, of one shape unless its entry says otherwise. It is
// worked out in f32, or in f64 for an f64 prediction. Each formula gives the loss of one element or
// sample; the result is their mean, and the mean of nothing is 0.

#include <optional>

#include "ferry/export.hpp"
#include "ferry/function.hpp"
#include "ferry/reductions.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// Turns the losses of the elements or samples into the result: `mean`, `sum`, `identity` to keep
/// them all, or a lambda.
class Aggregate {
 public:
  Aggregate(Tensor (*f)(const Tensor&));
  template <detail::PlainFunction<Tensor> F>
  Aggregate(F f) : f_(std::move(f)) {}

  Tensor operator()(const Tensor& losses) const { return f_(losses); }
  bool is_mean() const { return is_mean_; }

 private:
  detail::Function<Tensor> f_;
  bool is_mean_ = false;
};

struct LossOptions {
  Aggregate agg = mean;
};

struct LogLossOptions {
  Aggregate agg = mean;
  /// Keeps logarithms finite. By default it is the epsilon of f32, or of f64.
  std::optional<double> eps = {};
};

/// |p - y|
Tensor mae(const Tensor& prediction, const Tensor& target);
Tensor mae(const Tensor& prediction, const Tensor& target, const LossOptions& options);
/// (p - y)^2
Tensor mse(const Tensor& prediction, const Tensor& target);
Tensor mse(const Tensor& prediction, const Tensor& target, const LossOptions& options);
/// log((p + eps) / (y + eps))^2
Tensor msle(const Tensor& prediction, const Tensor& target);
Tensor msle(const Tensor& prediction, const Tensor& target, const LogLossOptions& options);

struct HuberOptions {
  Aggregate agg = mean;
  double delta = 1;
};

/// d^2 / 2 where d = |p - y| is below delta, else delta * (d - delta / 2).
Tensor huber_loss(const Tensor& prediction, const Tensor& target);
Tensor huber_loss(const Tensor& prediction, const Tensor& target, const HuberOptions& options);
/// p - y * log(p), for a predicted rate and a count.
Tensor poisson_loss(const Tensor& prediction, const Tensor& target);
Tensor poisson_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options);

/// max(0, 1 - p * y), for targets of -1 and 1.
Tensor hinge_loss(const Tensor& prediction, const Tensor& target);
Tensor hinge_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options);
/// Its square.
Tensor squared_hinge_loss(const Tensor& prediction, const Tensor& target);
Tensor squared_hinge_loss(const Tensor& prediction, const Tensor& target,
                          const LossOptions& options);

/// -y * log(p + eps) - (1 - y) * log(1 - p + eps), for a probability p.
Tensor binary_cross_entropy(const Tensor& prediction, const Tensor& target);
Tensor binary_cross_entropy(const Tensor& prediction, const Tensor& target,
                            const LogLossOptions& options);
/// The same for p = sigmoid(logits), exact for logits of any size.
Tensor logit_binary_cross_entropy(const Tensor& logits, const Tensor& target);
Tensor logit_binary_cross_entropy(const Tensor& logits, const Tensor& target,
                                  const LossOptions& options);

struct BinaryFocalOptions {
  Aggregate agg = mean;
  double gamma = 2;
  std::optional<double> eps = {};  ///< As in LogLossOptions.
};

/// -(1 - t)^gamma * log(t), where t = y * p + (1 - y) * (1 - p) + eps, for a probability p.
Tensor binary_focal_loss(const Tensor& prediction, const Tensor& target);
Tensor binary_focal_loss(const Tensor& prediction, const Tensor& target,
                         const BinaryFocalOptions& options);

struct ContrastiveOptions {
  Aggregate agg = mean;
  double margin = 1;
};

/// (1 - y) * p^2 + y * max(0, margin - p)^2, for the distance p within a pair, and a y of 1 if the
/// two are unlike.
Tensor siamese_contrastive_loss(const Tensor& distance, const Tensor& target);
Tensor siamese_contrastive_loss(const Tensor& distance, const Tensor& target,
                                const ContrastiveOptions& options);

struct DiceOptions {
  double smooth = 1;
};

/// 1 - (2 * sum(p * y) + smooth) / (sum(p^2) + sum(y^2) + smooth), over the whole batch.
Tensor dice_coeff_loss(const Tensor& prediction, const Tensor& target);
Tensor dice_coeff_loss(const Tensor& prediction, const Tensor& target, const DiceOptions& options);

struct TverskyOptions {
  double beta = 0.7;
};

/// 1 - (TP + 1) / (TP + beta * FP + (1 - beta) * FN + 1), over the whole batch, where
/// TP = sum(p * y), FP = sum(p * (1 - y)) and FN = sum((1 - p) * y).
Tensor tversky_loss(const Tensor& prediction, const Tensor& target);
Tensor tversky_loss(const Tensor& prediction, const Tensor& target, const TverskyOptions& options);

// The next four are class losses, whose sums run over the classes. Each position along the other
// axes is a sample, so a pixel or voxel is one. `labels` holds integer indices, with the
// prediction's shape less the axis of the classes; or one-hot or soft targets y, with the
// prediction's shape. An index out of range is an error, as it is for `one_hot`, and no update is
// made from it.

struct ClassLossOptions {
  Aggregate agg = mean;
  int axis = -1;  ///< The axis of the classes: 1 for images and volumes.
  /// Samples with this index as their label count for nothing, and are left out of the mean.
  std::optional<int64_t> ignore = {};
  /// [classes], which multiply each class's term. The mean then divides by sum(weights * y).
  Tensor weights = {};
  std::optional<double> eps = {};  ///< As in LogLossOptions. Logits need none.
};

/// -sum(y * log_softmax(logits))
Tensor logit_cross_entropy(const Tensor& logits, const Tensor& labels);
Tensor logit_cross_entropy(const Tensor& logits, const Tensor& labels,
                           const ClassLossOptions& options);
/// -sum(y * log(p + eps)), for probabilities p.
Tensor cross_entropy(const Tensor& prediction, const Tensor& labels);
Tensor cross_entropy(const Tensor& prediction, const Tensor& labels,
                     const ClassLossOptions& options);
/// sum(y * (log(y) - log(p + eps))), for probabilities p.
Tensor kl_divergence(const Tensor& prediction, const Tensor& labels);
Tensor kl_divergence(const Tensor& prediction, const Tensor& labels,
                     const ClassLossOptions& options);

/// All but `gamma` are as in ClassLossOptions.
struct FocalOptions {
  Aggregate agg = mean;
  double gamma = 2;
  int axis = -1;
  std::optional<int64_t> ignore = {};
  Tensor weights = {};
  std::optional<double> eps = {};
};

/// -sum(y * (1 - t)^gamma * log(t)), where t = p + eps, for probabilities p.
Tensor focal_loss(const Tensor& prediction, const Tensor& labels);
Tensor focal_loss(const Tensor& prediction, const Tensor& labels, const FocalOptions& options);

struct CtcOptions {
  Aggregate agg = mean;
  int64_t blank = -1;  ///< The class that stands for no label. Negative counts from the end.
  /// Integers [batch]: how many frames, and how many labels, each sequence has. By default all.
  /// What lies beyond them may be anything.
  Tensor input_lengths = {}, label_lengths = {};
};

/// Connectionist temporal classification: -log of the probability that the frames spell the labels,
/// once repeats are merged and blanks dropped. It is infinite, with a gradient of 0, if the frames
/// are too few. A label or length out of range is treated as by `one_hot`.
/// logits: [batch, frames, classes]. labels: integers [batch, length]. Both may lack the batch.
Tensor ctc_loss(const Tensor& logits, const Tensor& labels);
Tensor ctc_loss(const Tensor& logits, const Tensor& labels, const CtcOptions& options);

}  // namespace ferry
FERRY_EXPORT_END
