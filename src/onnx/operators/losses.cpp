#include "onnx/lowering.hpp"

namespace ferry::onnx {
namespace {

/// The negative log-likelihood of labels [batch, space...] under [batch, classes, space...].
class Likelihood {
 public:
  explicit Likelihood(Attributes& attributes)
      : reduction_(attributes.choice("reduction", {"mean", "sum", "none"})) {
    if (attributes.has("ignore_index")) ignored_ = attributes.integer("ignore_index", 0);
  }

  Tensor operator()(const Tensor& log_probabilities, const Call& call) const {
    const Tensor given = call[1];
    const Tensor counts = ignored_ ? given != *ignored_ : given == given;
    const Tensor labels = where(counts, given, 0);
    const Tensor picked = squeeze(take_along_axis(log_probabilities, unsqueeze(labels, 1), 1), 1);
    const Tensor weights =
        widened(call.has(2) ? where(counts, gather(call[2], labels), 0) : counts);
    const Tensor losses = where(counts, -picked * weights, 0);
    if (reduction_ == "none") return losses.to(call.dtype(0));
    return (reduction_ == "sum" ? sum(losses) : sum(losses) / sum(weights)).to(call.dtype(0));
  }

 private:
  std::string reduction_;
  std::optional<int64_t> ignored_;
};

Lowering prepare_likelihood(Attributes& attributes) {
  return [loss = Likelihood(attributes)](const Call& call) { return loss(call[0], call); };
}

Lowering prepare_cross_entropy(Attributes& attributes) {
  return [loss = Likelihood(attributes)](const Call& call) -> Results {
    const Tensor log_probabilities = log_softmax(call[0], 1);
    return {loss(log_probabilities, call), log_probabilities};
  };
}

}  // namespace

Operators loss_operators() {
  return {
      {"NegativeLogLikelihoodLoss", 12, "xxS", prepare_likelihood},
      {"SoftmaxCrossEntropyLoss", 12, "xxS", prepare_cross_entropy, 2},
  };
}

}  // namespace ferry::onnx
