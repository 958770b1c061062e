#include "ferry/normalisation.hpp"

#include <algorithm>

#include "ferry/elementwise.hpp"
#include "ferry/gradient.hpp"
#include "ferry/reductions.hpp"
#include "ir/layout.hpp"
#include "nn/layer_support.hpp"
#include "nn/precision.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/jit/trace.hpp"
#include "tensor/ops/composite.hpp"

namespace ferry {
namespace {

/// Each broadcasts against the input.
struct Statistics {
  Tensor mean, variance;
};

Statistics statistics_of(const Tensor& x, const std::vector<int64_t>& axes) {
  const ReduceOptions over = {.axis = axes, .keep_axes = true};
  return {mean(x, over), var(x, over)};
}

/// The composite `name` of these inputs, whose result is like the first, in `dtype`.
template <class Decomposition>
Tensor apply_norm(std::string_view name, std::vector<double> attributes,
                  const std::vector<Tensor>& inputs, DType dtype,
                  const Decomposition& decomposition) {
  return apply_composite(
      {{name, std::move(attributes), result_like(inputs[0], dtype)}, inputs, decomposition});
}

/// The composite of batch, instance and group norm: (x - mean) / deviation * weight + bias, where
/// the weight and bias, which may hold nothing, do not vary along the spatial axes.
Tensor standardised(const Tensor& x, const Statistics& statistics, double eps, const Tensor& weight,
                    const Tensor& bias) {
  const auto decomposition = [eps](const std::vector<Tensor>& in) {
    const Tensor &x = in[0], &mean = in[1], &variance = in[2], &weight = in[3], &bias = in[4];
    // Centre first: x * scale and mean * scale would cancel to noise when the mean is large.
    // The mean's gradient goes through `shift`, to which it adds exactly 0. That way it shares the
    // bias's sum over the input, and needs none of its own.
    const Tensor centre = stop_gradient(mean);
    const Tensor deviation = sqrt(variance + eps);
    const Tensor scale = weight.has_value() ? weight / deviation : 1 / deviation;
    Tensor shift = (centre - mean) * scale;
    if (bias.has_value()) shift += bias;
    return (x - centre) * scale + shift;
  };
  return apply_norm("standardise", {eps}, {x, statistics.mean, statistics.variance, weight, bias},
                    x.dtype(), decomposition);
}

/// That of `rounded_like`.
DType normalised_dtype(const Tensor& input) {
  return is_floating(input.dtype()) ? input.dtype() : DType::f32;
}

Tensor per_channel(const TensorCell& cell, const Tensor& x) {
  return cell.has_value() ? along_axis(widened(cell), x, 1) : Tensor();
}

template <class Norm>
void check_eps(const Norm& layer) {
  if (layer.eps >= 0) return;
  throw Error(
      fmt::format("{}: expected an eps of 0 or more, found {}.", layer.description(), layer.eps));
}

template <class Norm>
void start_channel_norm(Norm& layer, bool affine) {
  if (layer.channels < 1) refuse(layer.description(), "at least one channel");
  check_eps(layer);
  if (!affine) return;
  layer.weight = Param(ones({layer.channels}));
  layer.bias = Param(zeros({layer.channels}));
}

template <class Norm, class Options>
void start_tracked_norm(Norm& layer, const Options& options) {
  layer.eps = options.eps;
  layer.momentum = options.momentum;
  start_channel_norm(layer, options.affine);
  if (!(layer.momentum >= 0 && layer.momentum <= 1)) {
    throw Error(fmt::format("{}: expected a momentum from 0 to 1, found {}.", layer.description(),
                            layer.momentum));
  }
  if (!options.track_stats) return;
  layer.running_mean = State(zeros({layer.channels}));
  layer.running_var = State(ones({layer.channels}));
}

template <class Norm>
void start_feature_norm(Norm& layer, bool affine) {
  const Shape& features = layer.features;
  if (features.rank() == 0 || *std::min_element(features.begin(), features.end()) < 1) {
    refuse(layer.description(), "at least one feature");
  }
  check_eps(layer);
  if (affine) layer.weight = Param(ones(features));
}

template <class Norm>
void check_channels(const Norm& layer, const Shape& x, int least_rank) {
  if (x.rank() >= least_rank && x[1] == layer.channels) return;
  const std::string remedy =
      x.rank() < least_rank
          ? "One sample needs a batch axis: see unsqueeze"
          : fmt::format("Put the channels second, or build the layer with {} channels", x[1]);
  refuse(layer.description(),
         fmt::format("[batch, {}, space...], found shape {}. {}", layer.channels, x, remedy));
}

/// The last axes of `x`, which hold the layer's features.
template <class Norm>
std::vector<int64_t> feature_axes(const Norm& layer, const Shape& x) {
  const int first = x.rank() - layer.features.rank();
  if (first < 0 || core::subshape(x, first, x.rank()) != layer.features) {
    refuse_last_axes(layer.description(), x, layer.features);
  }
  return axes_from(first, x.rank());
}

/// `latest` is [samples or 1, channels, 1...]. A running statistic never recovers from NaN or
/// infinity, so a batch that would bring one is passed over.
void blend(const State& running, const Tensor& latest, double momentum) {
  const Tensor value = stop_gradient(latest);
  const Tensor average = reshape(value.size(0) == 1 ? value : mean(value, {.axis = 0}), {-1});
  const Tensor next = ((1 - momentum) * widened(running) + momentum * average).to(running.dtype());
  running.set(where(isfinite(next), next, running));
}

/// A gradient by a list of parameters, as `trainables` gives, knows of no layer but by its weight.
template <class Norm>
bool updates_statistics(const Norm& layer) {
  return layer.mode.updates_statistics() ||
         (layer.weight.has_value() &&
          Tape::watched_value(*Internals::data(layer.weight)) != nullptr);
}

/// The input's own statistics over these axes, which the running ones then follow.
template <class Norm>
Statistics observe(const Norm& layer, const Tensor& x, const std::vector<int64_t>& axes,
                   const char* remedy) {
  const int64_t count = core::picked(x.shape(), axes).elements();
  if (count == 1) {
    refuse(layer.description(),
           fmt::format("more than one value for each channel's statistics, found shape {}. {}",
                       x.shape(), remedy));
  }
  Statistics own = statistics_of(x, axes);
  if (layer.running_mean.has_value() && x.elements() > 0 && updates_statistics(layer)) {
    const double unbias = static_cast<double>(count) / static_cast<double>(count - 1);
    blend(layer.running_mean, own.mean, layer.momentum);
    blend(layer.running_var, own.variance * unbias, layer.momentum);
  }
  return own;
}

/// With the running statistics. A compiled function checks all of it as one operation.
template <class Norm>
Tensor frozen_norm(const Norm& layer, const Tensor& input) {
  std::vector<Tensor> in = {input, layer.running_mean, layer.running_var};
  for (const Param* param : {&layer.weight, &layer.bias}) {
    if (param->has_value()) in.push_back(*param);
  }
  const auto body = [&] {
    const Tensor x = widened(input);
    const auto part = [&](size_t i) { return along_axis(widened(in[i]), x, 1); };
    const Tensor y = standardised(x, {part(1), part(2)}, layer.eps,
                                  layer.weight.has_value() ? part(3) : Tensor(),
                                  layer.bias.has_value() ? part(in.size() - 1) : Tensor());
    return std::vector{rounded_like(y, input)};
  };
  return Trace::as_block(core::Key().add('n', layer.eps, layer.bias.has_value()), in, body,
                         false)[0];
}

/// Batch or instance norm, which differ only in their axes.
template <class Norm>
Tensor tracked_norm(const Norm& layer, const Tensor& input, const std::vector<int64_t>& axes,
                    const char* remedy) {
  if (!layer.mode.is_training() && layer.running_mean.has_value())
    return layer.activation(frozen_norm(layer, input));
  const Tensor x = widened(input);
  const Statistics statistics = observe(layer, x, axes, remedy);
  const Tensor y = standardised(x, statistics, layer.eps, per_channel(layer.weight, x),
                                per_channel(layer.bias, x));
  return layer.activation(rounded_like(y, input));
}

template <class Norm>
std::string describe(const char* name, const std::string& sizes, const Norm& layer) {
  return Description(name, sizes).activation(layer.activation).text();
}

std::string features_text(const Shape& features) {
  return features.rank() == 1 ? fmt::to_string(features[0]) : braced(features);
}

}  // namespace

BatchNorm::BatchNorm(int64_t channels, const BatchNormOptions& options)
    : activation(options.activation), channels(channels) {
  start_tracked_norm(*this, options);
}

Tensor BatchNorm::operator()(const Tensor& x) const {
  const LayerScope scope(*this);
  check_channels(*this, x.shape(), 2);
  std::vector<int64_t> axes = axes_from(2, x.rank());
  axes.push_back(0);
  return tracked_norm(*this, x, axes,
                      "Use larger batches, or drop the last one with {.partial = false}");
}

std::string BatchNorm::description() const {
  return describe("BatchNorm", fmt::to_string(channels), *this);
}

InstanceNorm::InstanceNorm(int64_t channels, const InstanceNormOptions& options)
    : activation(options.activation), channels(channels) {
  start_tracked_norm(*this, options);
}

Tensor InstanceNorm::operator()(const Tensor& x) const {
  const LayerScope scope(*this);
  check_channels(*this, x.shape(), 3);
  return tracked_norm(*this, x, axes_from(2, x.rank()), "Use a larger input, or GroupNorm");
}

std::string InstanceNorm::description() const {
  return describe("InstanceNorm", fmt::to_string(channels), *this);
}

GroupNorm::GroupNorm(int64_t channels, int64_t groups, const NormOptions& options)
    : activation(options.activation), channels(channels), groups(groups), eps(options.eps) {
  if (groups < 1 || channels % groups != 0) {
    refuse(description(), "the channels first, then a number of groups that divides them");
  }
  start_channel_norm(*this, options.affine);
}

Tensor GroupNorm::operator()(const Tensor& input) const {
  const LayerScope scope(*this);
  check_channels(*this, input.shape(), 2);
  const Shape space = core::spatial_part(input.shape());
  const Shape by_group = {groups, channels / groups};
  const Tensor x =
      reshape(widened(input), core::joined(core::joined({input.size(0)}, by_group), space));
  const auto grouped = [&](const Param& param) {
    return param.has_value() ? along_axis(reshape(widened(param), by_group), x, 2) : Tensor();
  };
  const Tensor y = standardised(x, statistics_of(x, axes_from(2, x.rank())), eps, grouped(weight),
                                grouped(bias));
  return activation(reshape(rounded_like(y, input), input.shape()));
}

std::string GroupNorm::description() const {
  return describe("GroupNorm", fmt::format("{}, {}", channels, groups), *this);
}

LayerNorm::LayerNorm(const Shape& features, const NormOptions& options)
    : activation(options.activation), features(features), eps(options.eps) {
  start_feature_norm(*this, options.affine);
  if (options.affine) bias = Param(zeros(features));
}

Tensor LayerNorm::operator()(const Tensor& input) const {
  const LayerScope scope(*this);
  const std::vector<int64_t> axes = feature_axes(*this, input.shape());
  const auto decomposition = [axes, eps = eps](const std::vector<Tensor>& in) {
    const Tensor x = widened(in[0]);
    const Statistics statistics = statistics_of(x, axes);
    Tensor y = (x - statistics.mean) * (1 / sqrt(statistics.variance + eps));
    if (in[1].has_value()) y *= in[1];
    if (in[2].has_value()) y += in[2];
    return rounded_like(y, in[0]);
  };
  return activation(apply_norm("layer norm", {eps, static_cast<double>(axes.size())},
                               {input, value_if_any(weight), value_if_any(bias)},
                               normalised_dtype(input), decomposition));
}

std::string LayerNorm::description() const {
  return describe("LayerNorm", features_text(features), *this);
}

RMSNorm::RMSNorm(const Shape& features, const NormOptions& options)
    : activation(options.activation), features(features), eps(options.eps) {
  start_feature_norm(*this, options.affine);
}

Tensor RMSNorm::operator()(const Tensor& input) const {
  const LayerScope scope(*this);
  const std::vector<int64_t> axes = feature_axes(*this, input.shape());
  const auto decomposition = [axes, eps = eps](const std::vector<Tensor>& in) {
    const Tensor x = widened(in[0]);
    Tensor y = x * (1 / sqrt(mean(square(x), {.axis = axes, .keep_axes = true}) + eps));
    if (in[1].has_value()) y *= in[1];
    return rounded_like(y, in[0]);
  };
  return activation(apply_norm("rms norm", {eps, static_cast<double>(axes.size())},
                               {input, value_if_any(weight)}, normalised_dtype(input),
                               decomposition));
}

std::string RMSNorm::description() const {
  return describe("RMSNorm", features_text(features), *this);
}

}  // namespace ferry
