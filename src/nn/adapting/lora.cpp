#include "ferry/lora.hpp"

#include <algorithm>
#include <cmath>

#include "ferry/autocast.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/random.hpp"
#include "ferry/reductions.hpp"
#include "nn/adapting/layers_of.hpp"
#include "nn/layer_support.hpp"
#include "nn/precision.hpp"

namespace ferry {

void detail::add_lora(const Fields& fields, const LoraOptions& options) {
  constexpr int64_t highest_rank = 1 << 16;
  const double alpha = options.alpha.value_or(2.0 * options.rank);
  if (options.rank < 1 || options.rank > highest_rank || !std::isfinite(alpha)) {
    throw Error(
        fmt::format("with_lora: expected a rank from 1 to {} and a finite alpha, found {} and {}.",
                    highest_rank, options.rank, alpha));
  }
  const auto layers = layers_of<Dense>(fields);
  if (layers.empty()) throw Error("with_lora: the model has no Dense layer.");
  for (const std::string& target : options.targets) {
    if (std::ranges::any_of(layers, [&](const auto& one) { return is_named(one.first, target); }))
      continue;
    throw Error(fmt::format("with_lora: no Dense layer is named {}. The first is {}.", target,
                            layers[0].first));
  }
  for (const auto& [path, layer] : layers) {
    const auto names_it = [&path = path](const std::string& name) { return is_named(path, name); };
    if (!options.targets.empty() && std::ranges::none_of(options.targets, names_it)) continue;
    if (layer->lora)
      throw Error(fmt::format("with_lora: {} has an update already. Merge that first.", path));
    const Shape shape = weight_shape(*layer);
    const DType dtype = weight_dtype(*layer) == DType::f64 ? DType::f64 : DType::f32;
    const Tensor a = (2 * rand({options.rank, shape[1]}, dtype) - 1) / std::sqrt(shape[1]);
    layer->lora = {Param(a.to(weight_device(*layer))),
                   Param(zeros({shape[0], options.rank}, dtype).to(weight_device(*layer))),
                   alpha / options.rank};
  }
}

std::map<std::string, Param> detail::lora_parameters(const Fields& fields) {
  std::map<std::string, Param> params;
  for (const auto& [path, layer] : layers_of<Dense>(fields)) {
    if (!layer->lora) continue;
    params[Fields::child_path(path, "lora.a")] = layer->lora->a;
    params[Fields::child_path(path, "lora.b")] = layer->lora->b;
  }
  return params;
}

void detail::merge_lora(const Fields& fields) {
  const Autocast none(DType::f32);
  for (const auto& [path, layer] : layers_of<Dense>(fields)) {
    if (!layer->lora) continue;
    const Tensor weight =
        layer->quantized ? layer->quantized->dequantized() : layer->weight.value();
    const auto& [a, b, scale] = *layer->lora;
    layer->weight =
        Param(rounded_like(widened(weight) + scale * matmul(widened(b), widened(a)), weight));
    layer->quantized.reset();
    layer->lora.reset();
  }
}

}  // namespace ferry
