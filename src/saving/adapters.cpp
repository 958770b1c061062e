// LoRA adapters in PEFT's format.

#include <cmath>
#include <filesystem>
#include <set>

#include "ferry/elementwise.hpp"
#include "ferry/lora.hpp"
#include "ferry/reductions.hpp"
#include "ferry/saving.hpp"
#include "io/settings_file.hpp"
#include "io/text_file.hpp"
#include "nn/adapting/layers_of.hpp"
#include "nn/layer_support.hpp"
#include "nn/precision.hpp"
#include "saving/adapters.hpp"

namespace ferry {
namespace {

namespace fs = std::filesystem;
using core::Json;
using Layers = std::vector<std::pair<std::string, Dense*>>;

constexpr const char* base_name = "ferry.base";
constexpr const char* base_revision = "ferry.base_revision";
constexpr const char* base_digest = "ferry.base_digest";

std::string name_in_file(const std::string& path, char factor) {
  return fmt::format("base_model.model.{}.lora_{}.weight", path, factor);
}

/// The layers' last names if those pick out just them, and otherwise their paths.
std::set<std::string> targets_of(const Layers& layers) {
  std::set<std::string> paths, names, others;
  for (const auto& [path, layer] : layers) {
    (layer->lora ? names : others).insert(path.substr(path.rfind('.') + 1));
    if (layer->lora) paths.insert(path);
  }
  const auto is_shared = [&](const std::string& name) { return others.contains(name); };
  return std::ranges::any_of(names, is_shared) ? paths : names;
}

/// An adapter of a transformer without its head lacks the name under which the head holds it.
Layers as_the_file_names_them(Layers layers, const NamedTensors& tensors) {
  for (const auto& [path, layer] : layers) {
    if (tensors.contains(name_in_file(path, 'A'))) return layers;
  }
  for (auto& [path, layer] : layers) {
    if (path.starts_with("model.") || path.starts_with("transformer.") || path.starts_with("bert."))
      path.erase(0, path.find('.') + 1);
  }
  return layers;
}

bool is_finite(const Tensor& x) { return min(isfinite(x)).item<bool>(); }

}  // namespace

void write_adapter(const detail::Fields& fields, const std::string& folder,
                   const AdapterBase& base) {
  const auto layers = layers_of<Dense>(fields);
  NamedTensors tensors;
  std::set<std::pair<int64_t, double>> kinds;
  for (const auto& [path, layer] : layers) {
    if (!layer->lora) continue;
    kinds.emplace(layer->lora->a.size(0), layer->lora->scale);
    tensors[name_in_file(path, 'A')] = layer->lora->a;
    tensors[name_in_file(path, 'B')] = layer->lora->b;
  }
  if (kinds.size() != 1) {
    throw Error(fmt::format("save_adapter: expected updates of one rank and scale, found {} kinds.",
                            kinds.size()));
  }
  for (const auto& [name, tensor] : tensors) {
    if (!is_finite(tensor)) throw Error(fmt::format("save_adapter: {} is not finite.", name));
  }
  const auto [rank, scale] = *kinds.begin();
  const double alpha = scale * static_cast<double>(rank);
  Json config = {
      {"peft_type", "LORA"},
      {"base_model_name_or_path", base.name},
      {"r", rank},
      {"lora_alpha", alpha == std::floor(alpha) ? Json(std::llround(alpha)) : Json(alpha)},
      {"target_modules", targets_of(layers)},
      {"inference_mode", true}};
  if (!base.revision.empty()) config["revision"] = base.revision;
  // PEFT's AutoPeftModel chooses its class by this.
  if (std::ranges::count(layers, "lm_head", [](const auto& layer) { return layer.first; }) > 0)
    config["task_type"] = "CAUSAL_LM";
  // PEFT warns of any member of the config that it does not know.
  Metadata metadata;
  if (!base.digest.empty())
    metadata = {{base_name, base.name}, {base_revision, base.revision}, {base_digest, base.digest}};
  make_folders(folder);
  write_safetensors(fs::path(folder) / adapter_weights, tensors, metadata);
  write_text_file(fs::path(folder) / adapter_config, core::to_text(config) + "\n");
}

AdapterBase recorded_base(const std::string& weights_path) {
  Metadata metadata = read_safetensors_metadata(weights_path);
  return {metadata[base_name], metadata[base_revision], metadata[base_digest]};
}

void detail::save_adapter(const Fields& fields, const std::string& folder,
                          const std::string& base_model) {
  write_adapter(fields, folder, {base_model});
}

void detail::load_adapter(const Fields& fields, const std::string& folder) {
  const SettingsFile config = SettingsFile::read(fs::path(folder) / adapter_config);
  config.require({{"peft_type", "LORA"},
                  {"bias", "none"},
                  {"lora_bias", false},
                  {"rank_pattern", Json::object()},
                  {"alpha_pattern", Json::object()},
                  {"modules_to_save", Json::array()},
                  {"target_parameters", Json::array()},
                  {"layer_replication", nullptr},
                  {"trainable_token_indices", nullptr},
                  {"alora_invocation_tokens", nullptr}});
  // Each of PEFT's variants, of which new ones keep coming, has a switch or a section.
  for (const auto& [name, value] : config.json().items()) {
    const bool is_variant = name.starts_with("use_") || name.ends_with("_config");
    if (is_variant && name != "use_rslora" && name != "eva_config" && !value.empty() &&
        value != false)
      config.refuse(name);
  }
  // These start by changing the base model's own weights.
  if (const Json start = config.json().value("init_lora_weights", Json());
      start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal") {
    config.refuse("init_lora_weights");
  }
  const int64_t rank = config.count("r", 8);
  const double scale =
      config.number("lora_alpha", 8) /
      (config.flag("use_rslora", false) ? std::sqrt(rank) : static_cast<double>(rank));

  const std::string file = fs::path(folder) / adapter_weights;
  NamedTensors tensors = read_safetensors(file);
  if (tensors.empty()) throw FileError(file + " holds no update.");
  for (const auto& [path, layer] : as_the_file_names_them(layers_of<Dense>(fields), tensors)) {
    if (!tensors.contains(name_in_file(path, 'A'))) continue;
    if (layer->lora)
      throw Error(fmt::format("with_adapter: {} has an update already. Merge that first.", path));
    const auto take = [&, &path = path, &dense = *layer](char factor, const Shape& shape) {
      const auto entry = tensors.extract(name_in_file(path, factor));
      if (entry.empty() || entry.mapped().shape() != shape || !is_finite(entry.mapped())) {
        throw FileError(fmt::format("{}: expected {} to be finite and of shape {}, found {}.", file,
                                    name_in_file(path, factor), shape,
                                    entry.empty() ? "none" : to_string(entry.mapped().shape())));
      }
      return Param(widened(entry.mapped()).to(weight_device(dense)));
    };
    const Shape shape = weight_shape(*layer);
    layer->lora = {take('A', {rank, shape[1]}), take('B', {shape[0], rank}), scale};
  }
  if (tensors.empty()) return;
  const std::string& name = tensors.begin()->first;
  if (name.ends_with(".lora_A.weight") || name.ends_with(".lora_B.weight")) {
    throw FileError(fmt::format(
        "{} holds {}, which belongs to no Dense layer of this model. Is it for another one?", file,
        name));
  }
  throw FileError(
      fmt::format("{} holds {}. ferry applies only low-rank updates of Dense layers, so merge this "
                  "adapter with PEFT's merge_and_unload.",
                  file, name));
}

}  // namespace ferry
