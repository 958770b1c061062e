// Statistics are taken in f32 or wider, whatever `stash_type` allows.

#include "ferry/normalisation.hpp"

#include "onnx/lowering.hpp"

namespace ferry::onnx {
namespace {

Tensor per_channel(const Tensor& values, const Tensor& x) {
  expect(values.shape() == Shape{x.size(1)}, "one value for each channel of {}, found shape {}",
         x.shape(), values.shape());
  return along_axis(widened(values), x, 1);
}

Lowering prepare_batch_norm(Attributes& attributes) {
  if (attributes.opset() < 7 && !attributes.flag("is_test")) attributes.refuse("with is_test = 0");
  if (attributes.opset() < 9 && !attributes.flag("spatial", true))
    attributes.refuse("with spatial = 0");
  const bool trains = attributes.flag("training_mode");
  if (!trains && (attributes.has_output(1) || attributes.has_output(2))) {
    attributes.refuse("with several outputs, but no training_mode");
  }
  const double eps = epsilon_of(attributes), momentum = attributes.real("momentum", 0.9F);
  return [=](const Call& call) -> Results {
    // A vector is a batch with one channel.
    const Tensor x = widened(call.shape(0).rank() == 1 ? unsqueeze(call[0], 1) : call[0]);
    const auto normalised = [&](const Tensor& centre, const Tensor& variance) {
      const Tensor scale = per_channel(call[1], x) / sqrt(per_channel(variance, x) + eps);
      const Tensor y = (x - per_channel(centre, x)) * scale + per_channel(call[2], x);
      return rounded_like(reshape(y, call.shape(0)), call[0]);
    };
    if (!trains) return normalised(call[3], call[4]);
    Integers axes = axes_from(2, x.rank());
    axes.push_back(0);
    const Tensor centre = mean(x, {.axis = axes}), variance = var(x, {.axis = axes});
    const auto blended = [&](const Tensor& running, const Tensor& latest) {
      return rounded_like(momentum * widened(running) + (1 - momentum) * latest, running);
    };
    return {normalised(centre, variance), blended(call[3], centre), blended(call[4], variance)};
  };
}

Tensor group_norm(const Call& call, int64_t groups, double eps) {
  const Tensor x = widened(call[0]);
  const Tensor y = GroupNorm(x.size(1), groups, {.affine = false, .eps = eps})(x);
  return rounded_like(y * per_channel(call[1], x) + per_channel(call[2], x), call[0]);
}

Lowering prepare_instance_norm(Attributes& attributes) {
  return [eps = epsilon_of(attributes)](const Call& call) {
    return group_norm(call, call[0].size(1), eps);
  };
}

Lowering prepare_group_norm(Attributes& attributes) {
  attributes.ignore("stash_type");
  return [groups = attributes.count("num_groups"), eps = epsilon_of(attributes)](const Call& call) {
    return group_norm(call, groups, eps);
  };
}

Lowering prepare_layer_norm(Attributes& attributes) {
  const DType stash = attributes.dtype("stash_type").value_or(DType::f32);
  const bool gives_statistics = attributes.has_output(1) || attributes.has_output(2);
  const double eps = epsilon_of(attributes);
  return [=, given = attributes.integer("axis", -1)](const Call& call) -> Results {
    const Tensor x = widened(call[0]);
    const int first = axis_of(x, given);
    const LayerNorm norm(subshape(x.shape(), first, x.rank()), {.affine = false, .eps = eps});
    Tensor y = norm(x) * call[1];
    y = rounded_like(call.has(2) ? y + call[2] : y, call[0]);
    if (!gives_statistics) return y;
    const ReduceOptions over = {.axis = axes_from(first, x.rank()), .keep_axes = true};
    return {y, mean(x, over).to(stash), (1 / sqrt(var(x, over) + eps)).to(stash)};
  };
}

Lowering prepare_rms_norm(Attributes& attributes) {
  attributes.ignore("stash_type");
  return [eps = epsilon_of(attributes), given = attributes.integer("axis", -1)](const Call& call) {
    const Tensor x = call[0];
    const Shape features = subshape(x.shape(), axis_of(x, given), x.rank());
    return rounded_like(RMSNorm(features, {.affine = false, .eps = eps})(x) * call[1], call[1]);
  };
}

Lowering prepare_standardise(Attributes& attributes) {
  const Integers given = attributes.has("axes") ? attributes.integers("axes") : Integers{0, 2, 3};
  return [=, eps = attributes.real("epsilon", 1e-9F)](const Call& call) {
    const Tensor x = call[0];
    const ReduceOptions over = {.axis = given.empty() ? Axes() : Axes(given), .keep_axes = true};
    return (x - mean(x, over)) / (root_of_powers(var(x, over), 2) + eps);
  };
}

Lowering prepare_lp_norm(Attributes& attributes) {
  const int64_t p = attributes.integer("p", 2);
  if (p != 1 && p != 2) attributes.refuse(fmt::format("with p = {}", p));
  return [=, axis = attributes.integer("axis", -1)](const Call& call) {
    const Tensor x = call[0];
    const Tensor total = sum(p == 1 ? abs(x) : square(x), {.axis = axis, .keep_axes = true});
    const Tensor divisor = where(total == 0, 1, total);
    return x / (p == 1 ? divisor : sqrt(divisor));
  };
}

Lowering prepare_local_response(Attributes& attributes) {
  const int64_t size = attributes.count("size");
  const double alpha = attributes.real("alpha", 1e-4F), beta = attributes.real("beta", 0.75);
  return [=, bias = attributes.real("bias", 1)](const Call& call) {
    const Tensor x = call[0];
    const int64_t channels = x.size(1), space = core::spatial_part(x.shape()).elements();
    const Tensor power = mean_pool(reshape(square(x), {x.size(0), 1, channels, space}), {size, 1},
                                   {.stride = 1, .pad = {(size - 1) / 2, size / 2, 0, 0}});
    return x / pow(bias + alpha * reshape(power, x.shape()), beta);
  };
}

}  // namespace

double epsilon_of(Attributes& attributes, double otherwise) {
  const double eps = attributes.real("epsilon", otherwise);
  if (!(eps >= 0)) attributes.refuse(fmt::format("with epsilon = {}", eps));
  return eps;
}

Operators normalisation_operators() {
  return {
      {"BatchNormalization", 6, "xwwss", prepare_batch_norm, 3},
      // ONNX has withdrawn that of opset 18.
      {"GroupNormalization", 21, "xww", prepare_group_norm},
      {"InstanceNormalization", 6, "xww", prepare_instance_norm},
      {"LRN", 1, "x", prepare_local_response},
      // ONNX Runtime had it first, and its optimiser writes it in any opset.
      {"LayerNormalization", 1, "xwW", prepare_layer_norm, 3},
      {"LpNormalization", 1, "x", prepare_lp_norm},
      {"MeanVarianceNormalization", 9, "x", prepare_standardise},
      {"RMSNormalization", 23, "xw", prepare_rms_norm},
      // ONNX Runtime's name for it, which its converters put in the default domain.
      {"SimplifiedLayerNormalization", 1, "xw", prepare_rms_norm},
  };
}

}  // namespace ferry::onnx
