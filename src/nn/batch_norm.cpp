#include "base/format.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/gradient.hpp"
#include "ferry/layers.hpp"
#include "ferry/reductions.hpp"
#include "nn/channels.hpp"
#include "nn/precision.hpp"

namespace ferry {
namespace {

/// Each is [channels].
struct Statistics {
  Tensor mean, variance;
};

void check_input(const BatchNorm& layer, const Shape& x) {
  if (x.rank() >= 2 && x[1] == layer.channels) return;
  throw ShapeError(fmt::format(
      "BatchNorm({0}): expected [batch, {0}, space...], found shape {1}. {2}", layer.channels, x,
      x.rank() < 2
          ? "One sample needs a batch axis: see unsqueeze."
          : fmt::format("Put the channels second, or build the layer with {} channels.", x[1])));
}

void blend(const State& running, const Tensor& latest, double momentum) {
  running.set(((1 - momentum) * widened(running) + momentum * latest).to(running.dtype()));
}

/// The batch's own statistics, which the running ones then follow.
Statistics observe(const BatchNorm& layer, const Tensor& x) {
  const int64_t count = x.elements() / layer.channels;
  if (count == 1) {
    throw ShapeError(fmt::format(
        "BatchNorm({}): expected more than one value for each channel in training, found shape {}. "
        "Use larger batches, or drop the last one with {{.partial = false}}.",
        layer.channels, x.shape()));
  }
  std::vector<int64_t> axes = {0};
  for (int axis = 2; axis < x.rank(); ++axis) axes.push_back(axis);
  Statistics batch = {mean(x, {.axis = axes}), var(x, {.axis = axes})};

  if (layer.running_mean.has_value() && count > 0) {
    const double unbias = static_cast<double>(count) / static_cast<double>(count - 1);
    blend(layer.running_mean, stop_gradient(batch.mean), layer.momentum);
    blend(layer.running_var, stop_gradient(batch.variance) * unbias, layer.momentum);
  }
  return batch;
}

}  // namespace

BatchNorm::BatchNorm(int64_t channels, const BatchNormOptions& options)
    : activation(options.activation),
      channels(channels),
      eps(options.eps),
      momentum(options.momentum) {
  if (channels < 1) {
    throw ShapeError(fmt::format("BatchNorm({}): expected at least one channel.", channels));
  }
  if (!(eps >= 0 && momentum >= 0 && momentum <= 1)) {
    throw Error(fmt::format(
        "BatchNorm({}): expected an eps of 0 or more and a momentum from 0 to 1, found {} and {}.",
        channels, eps, momentum));
  }
  if (options.affine) {
    weight = Param(ones({channels}));
    bias = Param(zeros({channels}));
  }
  if (options.track_stats) {
    running_mean = State(zeros({channels}));
    running_var = State(ones({channels}));
  }
}

Tensor BatchNorm::operator()(const Tensor& input) const {
  check_input(*this, input.shape());
  const Tensor x = widened(input);
  const Statistics statistics = mode.is_training() || !running_mean.has_value()
                                    ? observe(*this, x)
                                    : Statistics{widened(running_mean), widened(running_var)};

  // Centre first: x * scale and mean * scale would cancel to noise when the mean is large.
  // The mean's gradient goes through `shift`, to which it adds exactly 0. That way it shares the
  // bias's sum over the batch, and needs none of its own.
  const Tensor centre = stop_gradient(statistics.mean);
  const Tensor deviation = sqrt(statistics.variance + eps);
  const Tensor scale = weight.has_value() ? weight / deviation : 1 / deviation;
  Tensor shift = (centre - statistics.mean) * scale;
  if (bias.has_value()) shift += bias;

  const Tensor y = (x - per_channel(centre, x)) * per_channel(scale, x) + per_channel(shift, x);
  return activation(rounded_like(y, input));
}

}  // namespace ferry
