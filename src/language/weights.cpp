#include "language/weights.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/interruption.hpp"
#include "ferry/arrays.hpp"
#include "ferry/moving.hpp"
#include "ferry/views.hpp"
#include "nn/layer_support.hpp"
#include "tensor/apply.hpp"

namespace ferry::language {
namespace {

/// That of its largest tensor.
DType dtype_of(const NamedTensors& tensors) {
  const auto largest = std::ranges::max_element(
      tensors, {}, [](const auto& entry) { return entry.second.elements(); });
  const bool is_float = largest != tensors.end() && is_floating(largest->second.dtype());
  return is_float ? largest->second.dtype() : DType::f32;
}

DType chosen_dtype(const LanguageModelOptions& options, const Device& device, DType stored) {
  const DType dtype = options.dtype.value_or(device == Device() ? DType::f32 : stored);
  if (is_floating(dtype)) return dtype;
  throw Error(fmt::format("A language model's dtype is a floating one, not {}.", dtype));
}

}  // namespace

Weights::Weights(DType stored, const LanguageModelOptions& options)
    : device_(options.device ? *options.device : gpu_device()),
      dtype_(chosen_dtype(options, device_, stored)),
      quantize_(options.quantize) {}

Weights::Weights(const std::string& path, const LanguageModelOptions& options)
    : Weights(DType::f32, options) {
  path_ = path;
  file_ = map_safetensors(path);
  dtype_ = chosen_dtype(options, device_, dtype_of(file_.tensors));
}

bool Weights::has(const std::string& name) const {
  return path_.empty() || file_.tensors.contains(name);
}

bool Weights::has_prefix(const std::string& prefix) const {
  const auto next = file_.tensors.lower_bound(prefix);
  return path_.empty() || (next != file_.tensors.end() && next->first.starts_with(prefix));
}

Tensor Weights::take(const std::string& name, const Shape& shape) {
  if (path_.empty()) {
    const Tensor like = filled(zeros({}, dtype_).to(device_), shape, 0);
    const bool is_scale = shape.rank() == 1 && name.ends_with("weight");
    return shape.rank() > 1 ? 0.02 * randn_like(like) : like + (is_scale ? 1 : 0);
  }
  core::stop_if_interrupted();
  const auto found = file_.tensors.find(name);
  if (found == file_.tensors.end()) {
    throw FileError(fmt::format("{} lacks {}, which the model's config calls for.", path_, name));
  }
  const Tensor& stored = found->second;
  if (stored.shape() != shape || !is_floating(stored.dtype())) {
    throw FileError(fmt::format("{}: the model's config calls for {} of floating {}, found {} {}.",
                                path_, name, shape, stored.dtype(), stored.shape()));
  }
  taken_.insert(name);
  file_.drop_pages();
  return stored;
}

Param Weights::param(const Tensor& stored) const {
  return Param(in_order(stored.to(device_).to(dtype_), core::row_major_order(stored.rank())));
}

template <class Layer>
Layer Weights::with_matrix(const Tensor& stored, std::optional<Quantization> kind) const {
  if (kind) {
    QuantizedMatrix matrix(stored.to(device_), *kind);
    matrix.dtype = dtype_;
    return Layer(matrix);
  }
  const Init given = [weight = param(stored).value()](const Shape&) { return weight; };
  if constexpr (std::is_same_v<Layer, Dense>) {
    return Dense(stored.size(1), stored.size(0), {.bias = false, .init = given});
  } else {
    return Embedding(stored.size(0), stored.size(1), {.init = given});
  }
}

// The tokens and the head lose the most by rounding.
std::optional<Quantization> Weights::finest() const {
  return quantize_ ? std::optional(Quantization::q8) : std::nullopt;
}

Dense Weights::dense(const std::string& name, int64_t in, int64_t out, bool bias) {
  auto layer = with_matrix<Dense>(take(name + ".weight", {out, in}), quantize_);
  if (bias) layer.bias = param(take(name + ".bias", {out}));
  return layer;
}

Dense Weights::transposed_dense(const std::string& name, int64_t in, int64_t out) {
  auto layer = with_matrix<Dense>(transpose(take(name + ".weight", {in, out})), quantize_);
  layer.bias = param(take(name + ".bias", {out}));
  return layer;
}

Embedding Weights::tokens(const std::string& name, int64_t vocabulary, int64_t features,
                          bool is_tied) {
  const bool is_in_head = is_tied && !has(name + ".weight") && has("lm_head.weight");
  return with_matrix<Embedding>(
      take(is_in_head ? "lm_head.weight" : name + ".weight", {vocabulary, features}), finest());
}

Dense Weights::head(const Embedding& tokens, const std::string& tokens_name, bool is_tied) {
  const Shape shape = weight_shape(tokens);
  const std::string table = tokens_name + ".weight", own = "lm_head.weight";
  // Transformers too believes the file before the config.
  if (is_tied && !path_.empty() && has(own) && has(table))
    is_tied = all_of(take(own, shape) == take(table, shape)).item<bool>();
  if (!is_tied) return with_matrix<Dense>(take(own, shape), finest());
  if (tokens.quantized) return Dense(*tokens.quantized);
  Dense layer(shape[1], shape[0],
              {.bias = false, .init = [&](const Shape&) { return tokens.weight.value(); }});
  layer.weight = tokens.weight;
  return layer;
}

Embedding Weights::table(const std::string& name, int64_t rows, int64_t features) {
  return with_matrix<Embedding>(take(name + ".weight", {rows, features}), {});
}

RMSNorm Weights::rms_norm(const std::string& name, int64_t features, double eps) {
  const Param weight = param(take(name + ".weight", {features}));
  RMSNorm layer(features, {.eps = eps});
  layer.weight = weight;
  return layer;
}

LayerNorm Weights::layer_norm(const std::string& name, int64_t features, double eps) {
  // The first BERTs' files have TensorFlow's names.
  const bool is_greek = !has(name + ".weight") && has(name + ".gamma");
  const Param weight = param(take(name + (is_greek ? ".gamma" : ".weight"), {features}));
  LayerNorm layer(features, {.eps = eps});
  layer.weight = weight;
  layer.bias = param(take(name + (is_greek ? ".beta" : ".bias"), {features}));
  return layer;
}

void Weights::require_all_taken(std::initializer_list<std::string_view> unneeded) const {
  device_.synchronize();
  for (const Bytes& file : file_.files) file.check();
  file_.drop_pages();
  for (const auto& [name, tensor] : file_.tensors) {
    const auto is_in_name = [&name = name](std::string_view part) {
      return name.find(part) != std::string::npos;
    };
    if (taken_.contains(name) || std::ranges::any_of(unneeded, is_in_name)) continue;
    throw FileError(fmt::format("{} holds {}, for which the model's config has no place.", path_,
                                excerpt(name)));
  }
}

}  // namespace ferry::language
