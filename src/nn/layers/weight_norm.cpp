#include <algorithm>

#include "ferry/elementwise.hpp"
#include "ferry/normalisation.hpp"
#include "ferry/reductions.hpp"
#include "nn/layer_support.hpp"
#include "nn/precision.hpp"

namespace ferry {
namespace {

/// Calls `f` with the layer as its own type.
template <class Any, class F>
auto with_layer(Any& layer, const F& f) {
  if (layer.template is<Dense>()) return f(layer.template as<Dense>());
  if (layer.template is<Conv>()) return f(layer.template as<Conv>());
  return f(layer.template as<ConvTranspose>());
}

Tensor direction_of(const AnyLayer& layer) {
  return with_layer(layer, [](const auto& held) { return held.weight.value(); });
}

Tensor norm_of(const Tensor& v, const std::vector<int64_t>& dims) {
  return sqrt(sum(square(widened(v)), {.axis = dims, .keep_axes = true}));
}

}  // namespace

WeightNorm::WeightNorm(const Dense& layer, const WeightNormOptions& options) : layer(layer) {
  start(options);
}

WeightNorm::WeightNorm(const Conv& layer, const WeightNormOptions& options) : layer(layer) {
  start(options);
}

WeightNorm::WeightNorm(const ConvTranspose& layer, const WeightNormOptions& options)
    : layer(layer) {
  start(options);
}

void WeightNorm::start(const WeightNormOptions& options) {
  const Tensor v = direction_of(layer);
  dims_ = options.dims.empty() ? axes_from(1, v.rank()) : options.dims;
  const Tensor norm = norm_of(v, dims_);
  if (sum(norm == 0).item<int64_t>() > 0) {
    throw Error(fmt::format(
        "WeightNorm({}): expected weights with a direction, found some whose norm is 0. Use "
        "another init.",
        layer.description()));
  }
  weight_g = Param(norm.to(v.dtype()));
}

Tensor WeightNorm::weight() const {
  const Tensor v = direction_of(layer);
  return (v * (weight_g / norm_of(v, dims_))).to(v.dtype());
}

Tensor WeightNorm::operator()(const Tensor& x) const {
  if (!weight_g.has_value()) return layer(x);
  return with_layer(layer, [&](const auto& held) { return held.with_weight(x, weight()); });
}

void WeightNorm::remove() {
  if (!weight_g.has_value()) return;
  const Param whole(weight());
  with_layer(layer, [&](auto& held) { held.weight = whole; });
  weight_g = Param();
}

std::string WeightNorm::description() const {
  return weight_g.has_value() ? fmt::format("WeightNorm({})", layer.description())
                              : layer.description();
}

void WeightNorm::ferry_fields(detail::Fields& fields, const std::string& path) {
  if (!weight_g.has_value()) return fields.add(path, layer);
  with_layer(layer, [&](auto& held) {
    fields.add_named(path, "weight_g, weight_v, bias", weight_g, held.weight, held.bias);
  });
}

void detail::remove_weight_norms(const Fields& fields) {
  // Copies of one WeightNorm are tied, and so must be the layers that they become.
  std::vector<std::pair<WeightNorm, const WeightNorm*>> done;
  for (const Module& module : fields.modules()) {
    if (!module.is<WeightNorm>()) continue;
    auto& norm = const_cast<WeightNorm&>(module.as<WeightNorm>());
    const auto tied = std::find_if(done.begin(), done.end(), [&](const auto& earlier) {
      return earlier.first.weight_g.is_same_as(norm.weight_g);
    });
    if (tied != done.end()) {
      norm = *tied->second;
    } else {
      done.emplace_back(norm, &norm);
      norm.remove();
    }
  }
}

}  // namespace ferry
