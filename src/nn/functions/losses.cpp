#include "ferry/losses.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/format.hpp"
#include "ferry/activations.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "ir/expr.hpp"
#include "nn/functions/label_checks.hpp"
#include "nn/layer_support.hpp"
#include "nn/precision.hpp"
#include "tensor/data.hpp"
#include "tensor/ops/cross_entropy.hpp"

namespace ferry {
namespace {

using In = const Tensor&;

/// A prediction and its target, of one shape and in one wide dtype.
struct Pair {
  Tensor p, y;
};

Pair paired(const char* caller, const Tensor& prediction, const Tensor& target) {
  if (prediction.shape() != target.shape()) {
    throw ShapeError(fmt::format(
        "{}: expected a target of the prediction's shape {}, found {}. Reshape one of them.",
        caller, prediction.shape(), target.shape()));
  }
  const Tensor p = widened(prediction);
  return {p, target.to(p.dtype())};
}

double not_negative(const char* caller, const char* name, double value) {
  if (value >= 0) return value;
  throw Error(fmt::format("{}: expected {} to be 0 or more, found {}.", caller, name, value));
}

double epsilon(const char* caller, const std::optional<double>& eps, const Tensor& prediction) {
  if (eps.has_value()) return not_negative(caller, "eps", *eps);
  return prediction.dtype() == DType::f64 ? std::numeric_limits<double>::epsilon()
                                          : std::numeric_limits<float>::epsilon();
}

/// y * log(p), and 0 where both are 0.
Tensor times_log(In y, In p) { return y * log(where((y == 0) & (p == 0), 1, p)); }

/// -y * log_p. What is masked with a logit of -infinity costs nothing unless it is the target.
Tensor surprise(In y, In log_p) { return y * where((y == 0) & (log_p == -INFINITY), 0, -log_p); }

/// (1 - t)^gamma. With its epsilon, t may pass 1.
Tensor focus(In t, In gamma) { return where(t >= 1, 0, pow(1 - t, gamma)); }

Shape without_axis(const Shape& shape, int axis) {
  Shape rest;
  for (int i = 0; i < shape.rank(); ++i) {
    if (i != axis) rest.push_back(shape[i]);
  }
  return rest;
}

/// Labels of either kind as a weight for each class.
struct ClassTargets {
  Tensor y;
  Tensor counts = {};  ///< Broadcasts against `y`. Holds nothing if no label is ignored.
};

/// Or else they are one-hot. Throws if they are neither.
bool are_indices(const char* caller, const Shape& shape, const Tensor& labels, int axis,
                 const std::optional<int64_t>& ignore) {
  if (labels.shape() == shape) {
    if (!ignore.has_value()) return false;
    throw Error(fmt::format("{}: `ignore` needs labels that are indices, not one-hot.", caller));
  }
  if (labels.shape() != without_axis(shape, axis)) {
    throw ShapeError(fmt::format(
        "{}: expected labels of shape {} (indices) or {} (one-hot), found {}. The classes lie "
        "along axis {} of the prediction; {{.axis = ...}} names another.",
        caller, without_axis(shape, axis), shape, labels.shape(), axis));
  }
  check_labels(caller, labels, shape[axis], ignore);
  return true;
}

ClassTargets class_targets(const char* caller, const Shape& shape, const Tensor& labels, int axis,
                           const std::optional<int64_t>& ignore) {
  if (!are_indices(caller, shape, labels, axis, ignore)) return {labels};
  const Tensor y = unchecked_one_hot(labels, shape[axis], axis);
  if (!ignore.has_value()) return {y};
  const Tensor counts = unsqueeze(labels.to(DType::i64) != *ignore, axis);
  return {where(counts, y, 0), counts};
}

Tensor class_weights(const char* caller, const Tensor& weights, const Tensor& p, int axis) {
  if (weights.shape() != Shape{p.size(axis)}) {
    throw ShapeError(
        fmt::format("{}: expected weights of shape [{}], one for each class, found {}.", caller,
                    p.size(axis), weights.shape()));
  }
  return along_axis(weights.to(p.device(), core::compute_type(p.dtype())), p, axis);
}

/// `terms` gives each class's share of a sample's loss, from the prediction and the targets.
Tensor class_loss(const char* caller, const Tensor& prediction, const Tensor& labels,
                  const ClassLossOptions& options, const std::function<Tensor(In, In)>& terms) {
  const int axis = resolve_axis(options.axis, prediction.shape());
  const ClassTargets targets =
      class_targets(caller, prediction.shape(), labels, axis, options.ignore);
  Tensor p = widened(prediction);
  // The prediction for an ignored sample may be anything, NaN included.
  if (targets.counts.has_value()) p = where(targets.counts, p, 1);
  const Tensor y = targets.y.to(p.dtype());

  if (options.weights.has_value()) {
    const Tensor weights = class_weights(caller, options.weights, p, axis);
    const Tensor losses = weights * terms(p, y);
    if (!options.agg.is_mean()) return options.agg(sum(losses, {.axis = axis}));
    const Tensor total_weight = sum(weights * y);
    return sum(losses) / where(total_weight == 0, 1, total_weight);
  }
  if (!options.agg.is_mean()) return options.agg(sum(terms(p, y), {.axis = axis}));
  if (targets.counts.has_value()) return sum(terms(p, y)) / maximum(sum(targets.counts), 1);
  return sum(terms(p, y)) / std::max<int64_t>(without_axis(p.shape(), axis).elements(), 1);
}

/// Of logits, with labels that are indices and have been checked.
Tensor entropy_at_labels(const char* caller, In logits, In given, const ClassLossOptions& options,
                         int axis) {
  const Tensor labels = unsqueeze(given.to(DType::i64), axis);
  const Tensor counts = options.ignore ? labels != *options.ignore : Tensor();
  Tensor losses = label_entropies(logits, labels, axis, counts), shares = counts;
  if (options.weights.has_value()) {
    const Tensor weights = reshape(class_weights(caller, options.weights, logits, axis), {-1});
    shares = gather(weights, counts.has_value() ? where(counts, labels, 0) : labels);
    if (counts.has_value()) shares = where(counts, shares, 0);
    losses *= shares;
  }
  if (!options.agg.is_mean()) return options.agg(squeeze(losses, axis));
  if (!shares.has_value()) return sum(losses) / labels.elements();
  const Tensor total = sum(shares);
  return sum(losses) / where(total == 0, 1, total);
}

}  // namespace

Aggregate::Aggregate(Tensor (*f)(const Tensor&))
    : f_(f), is_mean_(f == static_cast<Tensor (*)(const Tensor&)>(mean)) {}

Tensor mae(In prediction, In target, const LossOptions& options) {
  const auto [p, y] = paired("mae", prediction, target);
  return options.agg(abs(p - y));
}

Tensor mse(In prediction, In target, const LossOptions& options) {
  const auto [p, y] = paired("mse", prediction, target);
  return options.agg(square(p - y));
}

Tensor msle(In prediction, In target, const LogLossOptions& options) {
  static const Pointwise f([](In p, In y, In eps) { return square(log((p + eps) / (y + eps))); });
  const auto [p, y] = paired("msle", prediction, target);
  return options.agg(f(p, y, epsilon("msle", options.eps, p)));
}

Tensor huber_loss(In prediction, In target, const HuberOptions& options) {
  static const Pointwise f([](In p, In y, In delta) {
    const Tensor error = p - y;
    return where(abs(error) < delta, square(error) / 2, delta * (abs(error) - delta / 2));
  });
  const auto [p, y] = paired("huber_loss", prediction, target);
  return options.agg(f(p, y, not_negative("huber_loss", "delta", options.delta)));
}

Tensor poisson_loss(In prediction, In target, const LossOptions& options) {
  static const Pointwise f([](In p, In y) { return p - times_log(y, p); });
  const auto [p, y] = paired("poisson_loss", prediction, target);
  return options.agg(f(p, y));
}

Tensor hinge_loss(In prediction, In target, const LossOptions& options) {
  static const Pointwise f([](In p, In y) { return relu(1 - p * y); });
  const auto [p, y] = paired("hinge_loss", prediction, target);
  return options.agg(f(p, y));
}

Tensor squared_hinge_loss(In prediction, In target, const LossOptions& options) {
  static const Pointwise f([](In p, In y) { return square(relu(1 - p * y)); });
  const auto [p, y] = paired("squared_hinge_loss", prediction, target);
  return options.agg(f(p, y));
}

Tensor binary_cross_entropy(In prediction, In target, const LogLossOptions& options) {
  static const Pointwise f(
      [](In p, In y, In eps) { return -times_log(y, p + eps) - times_log(1 - y, 1 - p + eps); });
  const auto [p, y] = paired("binary_cross_entropy", prediction, target);
  return options.agg(f(p, y, epsilon("binary_cross_entropy", options.eps, p)));
}

Tensor logit_binary_cross_entropy(In logits, In target, const LossOptions& options) {
  static const Pointwise f(
      [](In x, In y) { return surprise(y, log_sigmoid(x)) + surprise(1 - y, -softplus(x)); });
  const auto [x, y] = paired("logit_binary_cross_entropy", logits, target);
  return options.agg(f(x, y));
}

Tensor binary_focal_loss(In prediction, In target, const BinaryFocalOptions& options) {
  static const Pointwise f([](In p, In y, In gamma, In eps) {
    const Tensor t = y * p + (1 - y) * (1 - p) + eps;
    return -focus(t, gamma) * log(t);
  });
  const char* caller = "binary_focal_loss";
  const auto [p, y] = paired(caller, prediction, target);
  return options.agg(
      f(p, y, not_negative(caller, "gamma", options.gamma), epsilon(caller, options.eps, p)));
}

Tensor siamese_contrastive_loss(In distance, In target, const ContrastiveOptions& options) {
  static const Pointwise f(
      [](In p, In y, In margin) { return (1 - y) * square(p) + y * square(relu(margin - p)); });
  const char* caller = "siamese_contrastive_loss";
  const auto [p, y] = paired(caller, distance, target);
  return options.agg(f(p, y, not_negative(caller, "margin", options.margin)));
}

Tensor dice_coeff_loss(In prediction, In target, const DiceOptions& options) {
  const auto [p, y] = paired("dice_coeff_loss", prediction, target);
  const double smooth = not_negative("dice_coeff_loss", "smooth", options.smooth);
  // The formula over one denominator, which does not cancel when the loss is small.
  const Tensor size = sum(square(p) + square(y)) + smooth;
  return sum(square(p - y)) / where(size == 0, 1, size);
}

Tensor tversky_loss(In prediction, In target, const TverskyOptions& options) {
  const auto [p, y] = paired("tversky_loss", prediction, target);
  const Tensor mistakes = sum(options.beta * p * (1 - y) + (1 - options.beta) * (1 - p) * y);
  return mistakes / (sum(p * y) + mistakes + 1);
}

Tensor logit_cross_entropy(In logits, In labels, const ClassLossOptions& options) {
  constexpr const char* caller = "logit_cross_entropy";
  const int axis = resolve_axis(options.axis, logits.shape());
  if (is_floating(logits.dtype()) && logits.elements() > 0 &&
      are_indices(caller, logits.shape(), labels, axis, options.ignore)) {
    return entropy_at_labels(caller, logits, labels, options, axis);
  }
  static const Pointwise f(&surprise);
  return class_loss(caller, logits, labels, options,
                    [&](In x, In y) { return f(y, log_softmax(x, options.axis)); });
}

Tensor cross_entropy(In prediction, In labels, const ClassLossOptions& options) {
  static const Pointwise f([](In p, In y, In eps) { return -times_log(y, p + eps); });
  const double eps = epsilon("cross_entropy", options.eps, prediction);
  return class_loss("cross_entropy", prediction, labels, options,
                    [&](In p, In y) { return f(p, y, eps); });
}

Tensor kl_divergence(In prediction, In labels, const ClassLossOptions& options) {
  static const Pointwise f(
      [](In p, In y, In eps) { return times_log(y, y) - times_log(y, p + eps); });
  const double eps = epsilon("kl_divergence", options.eps, prediction);
  return class_loss("kl_divergence", prediction, labels, options,
                    [&](In p, In y) { return f(p, y, eps); });
}

Tensor focal_loss(In prediction, In labels, const FocalOptions& options) {
  static const Pointwise f(
      [](In p, In y, In gamma, In eps) { return -focus(p + eps, gamma) * times_log(y, p + eps); });
  const double gamma = not_negative("focal_loss", "gamma", options.gamma);
  const double eps = epsilon("focal_loss", options.eps, prediction);
  return class_loss("focal_loss", prediction, labels,
                    {options.agg, options.axis, options.ignore, options.weights},
                    [&](In p, In y) { return f(p, y, gamma, eps); });
}

// Overloads stand in for default arguments, so that a loss can be passed as a value.

Tensor mae(In p, In y) { return mae(p, y, {}); }
Tensor mse(In p, In y) { return mse(p, y, {}); }
Tensor msle(In p, In y) { return msle(p, y, {}); }
Tensor huber_loss(In p, In y) { return huber_loss(p, y, {}); }
Tensor poisson_loss(In p, In y) { return poisson_loss(p, y, {}); }
Tensor hinge_loss(In p, In y) { return hinge_loss(p, y, {}); }
Tensor squared_hinge_loss(In p, In y) { return squared_hinge_loss(p, y, {}); }
Tensor binary_cross_entropy(In p, In y) { return binary_cross_entropy(p, y, {}); }
Tensor logit_binary_cross_entropy(In p, In y) { return logit_binary_cross_entropy(p, y, {}); }
Tensor binary_focal_loss(In p, In y) { return binary_focal_loss(p, y, {}); }
Tensor siamese_contrastive_loss(In p, In y) { return siamese_contrastive_loss(p, y, {}); }
Tensor dice_coeff_loss(In p, In y) { return dice_coeff_loss(p, y, {}); }
Tensor tversky_loss(In p, In y) { return tversky_loss(p, y, {}); }
Tensor logit_cross_entropy(In p, In y) { return logit_cross_entropy(p, y, {}); }
Tensor cross_entropy(In p, In y) { return cross_entropy(p, y, {}); }
Tensor kl_divergence(In p, In y) { return kl_divergence(p, y, {}); }
Tensor focal_loss(In p, In y) { return focal_loss(p, y, {}); }

}  // namespace ferry
