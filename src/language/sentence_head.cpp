#include "language/sentence_head.hpp"

#include "base/format.hpp"
#include "ferry/arrays.hpp"
#include "ferry/views.hpp"
#include "io/settings_file.hpp"
#include "language/weights.hpp"
#include "nn/layer_support.hpp"
#include "nn/precision.hpp"

namespace ferry::language {
namespace {

using core::Json;

Tensor pooled(Pooling pooling, const Tensor& x, const Tensor& mask) {
  const ReduceOptions tokens = {.axis = 1};
  const Tensor counts = sum(mask.to(x.dtype()), tokens);
  const Tensor rank = unsqueeze(positions(x, x.size(1)) + 1, -1).to(x.dtype());
  switch (pooling) {
    case Pooling::cls: return select(x, 1, 0);
    case Pooling::max: return max(where(mask, x, -INFINITY), tokens);
    case Pooling::mean: return sum(where(mask, x, 0), tokens) / counts;
    case Pooling::mean_sqrt_len_tokens: return sum(where(mask, x, 0), tokens) / sqrt(counts);
    case Pooling::weightedmean:
      return sum(where(mask, x * rank, 0), tokens) / (counts * (counts + 1) / 2);
    case Pooling::lasttoken: break;
  }
  return sum(where(rank == unsqueeze(counts, 1), x, 0), tokens);
}

/// Releases of sentence-transformers have either a flag for each way, or a list of their names.
std::vector<Pooling> poolings_in(const SettingsFile& config) {
  const struct {
    const char *name, *flag;
    Pooling pooling;
  } all[] = {{"cls", "cls_token", Pooling::cls},
             {"max", "max_tokens", Pooling::max},
             {"mean", "mean_tokens", Pooling::mean},
             {"mean_sqrt_len_tokens", "mean_sqrt_len_tokens", Pooling::mean_sqrt_len_tokens},
             {"weightedmean", "weightedmean_tokens", Pooling::weightedmean},
             {"lasttoken", "lasttoken", Pooling::lasttoken}};
  std::vector<Pooling> poolings;
  if (config.has("pooling_mode")) {
    const Json& given = config.json()["pooling_mode"];
    for (const Json& name : given.is_array() ? given : Json::array({given})) {
      const auto* found = std::ranges::find_if(all, [&](auto& one) { return name == one.name; });
      if (found == std::end(all)) config.refuse("pooling_mode");
      poolings.push_back(found->pooling);
    }
  } else {
    for (const auto& [name, flag, pooling] : all) {
      if (config.flag(fmt::format("pooling_mode_{}", flag), false)) poolings.push_back(pooling);
    }
    if (poolings.empty() && !config.has("pooling_mode_mean_tokens")) return {Pooling::mean};
  }
  if (poolings.empty()) throw FileError(config.source() + " names no way of pooling.");
  return poolings;
}

std::string last_name(const std::string& dotted) { return dotted.substr(dotted.rfind('.') + 1); }

Dense projection_in(const SettingsFile& config, const std::string& file, const Device& device) {
  const std::map<std::string, Tensor (*)(const Tensor&)> activations = {
      {"Tanh", tanh}, {"Identity", identity}, {"ReLU", relu}, {"GELU", gelu_erf}};
  const auto found = activations.find(last_name(config.word("activation_function", "Tanh")));
  if (found == activations.end()) config.refuse("activation_function");
  config.require({{"module_input_name", "sentence_embedding"},
                  {"module_output_name", "sentence_embedding"},
                  {"use_residual", false}});
  Weights weights(file, {.device = device, .dtype = DType::f32});
  Dense layer = weights.dense("linear", config.count("in_features"), config.count("out_features"),
                              config.flag("bias", true));
  weights.require_all_taken({});
  layer.activation = found->second;
  return layer;
}

/// With what the tokenizer's config says of the model's inputs.
SentenceHead head_of_tokenizer(const ModelFiles& files) {
  SentenceHead head;
  const std::optional<std::string> path = files.find("tokenizer_config.json");
  if (!path) return head;
  const SettingsFile config = SettingsFile::read(*path);
  // Transformers writes 1e30 for no limit.
  const double most = config.number("model_max_length", INFINITY);
  if (most >= 1 && most < 0x1p30) head.max_length = static_cast<int64_t>(most);
  head.has_type_ids = !config.has("model_input_names") ||
                      std::ranges::count(config.words("model_input_names"), "token_type_ids") > 0;
  return head;
}

}  // namespace

Tensor SentenceHead::operator()(const Tensor& features, const Tensor& mask) const {
  std::vector<Tensor> parts;
  parts.reserve(poolings.size());
  for (const Pooling pooling : poolings)
    parts.push_back(pooled(pooling, widened(features), unsqueeze(mask, -1)));
  Tensor x = concatenate(parts, -1);
  for (const std::string& step : steps) {
    x = step.empty() ? x / maximum(vector_norm(x, {.axis = -1, .keep_axes = true}), 1e-12)
                     : widened(projections.at(step)(x));
  }
  return x;
}

void SentenceHead::ferry_fields(detail::Fields& fields, const std::string& path) {
  for (auto& [folder, layer] : projections)
    fields.add(detail::Fields::child_path(path, folder + "/linear"), layer);
}

SentenceHead read_sentence_head(const ModelFiles& files, const ModelFiles& tokenizing,
                                const Device& device) {
  SentenceHead head = head_of_tokenizer(tokenizing);
  const std::optional<std::string> listing = files.find(sentence_modules);
  if (!listing) return head;
  head.files.emplace_back(sentence_modules);
  const auto settings = [&](const std::string& name, bool is_needed) {
    if (!is_needed && !files.find(name)) return SettingsFile(name, Json::object());
    head.files.push_back(name);
    return SettingsFile::read(files.path(name));
  };
  const SettingsFile transformer = settings(sentence_transformer_file, false);
  if (transformer.has("max_seq_length")) head.max_length = transformer.count("max_seq_length");
  // A cross-encoder's.
  const bool classifies = transformer.word("transformer_task", "") == "sequence-classification";
  if (!classifies) transformer.require({{"transformer_task", "feature-extraction"}});
  transformer.require({{"module_output_name", classifies ? "scores" : "token_embeddings"},
                       {"query_expansion", nullptr}});
  for (const char* changes :
       {"processing_kwargs", "processor_kwargs", "tokenizer_args", "config_kwargs", "config_args"})
    transformer.require({{changes, Json::object()}});
  if (const SettingsFile kinds = transformer.section("modality_config"); kinds.has("message"))
    kinds.refuse("message", "Texts would go through the chat template.");
  head.lower_case = transformer.flag("do_lower_case", false);
  const SettingsFile whole = settings(sentence_model_file, false);
  whole.require({{"truncate_dim", nullptr}});
  if (classifies) whole.require({{"default_prompt_name", nullptr}});
  if (whole.has("default_prompt_name"))
    head.prompt = whole.section("prompts").word(whole.word("default_prompt_name"));

  const Json modules = SettingsFile::read_json(*listing);
  if (!modules.is_array()) throw FileError(*listing + " is not a list.");
  for (size_t i = 0; i < modules.size(); ++i) {
    const SettingsFile module(*listing, modules[i]);
    const std::string type = module.word("type"), folder = module.word("path", "");
    const std::string kind = type.starts_with("sentence_transformers.") ? last_name(type) : "";
    if (i == 0 && kind == "Transformer") {
      if (!folder.empty()) module.refuse("path", "The transformer must be in the model's folder.");
    } else if (i == 1 && kind == "Pooling") {
      const SettingsFile config = settings(folder + "/config.json", true);
      if (!head.prompt.empty()) config.require({{"include_prompt", true}});
      head.poolings = poolings_in(config);
    } else if (i > 1 && kind == "Dense") {
      head.projections.emplace(folder,
                               projection_in(settings(folder + "/config.json", true),
                                             files.path(folder + "/model.safetensors"), device));
      head.steps.push_back(folder);
    } else if (i > 1 && kind == "Normalize") {
      settings(folder + "/config.json", false)
          .require({{"module_input_name", "sentence_embedding"}});
      head.steps.emplace_back();
    } else {
      module.refuse("type", "It has a Transformer, then a Pooling, then Dense and Normalize.");
    }
  }
  return head;
}

}  // namespace ferry::language
