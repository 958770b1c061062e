#include "language/families/families.hpp"

#include <map>

#include "base/format.hpp"

namespace ferry::language {

Architecture architecture_of(const SettingsFile& config) {
  struct Row {
    MakeFamily make;
    std::string prefix;                 ///< Of Transformers' classes.
    std::map<std::string, Head> heads;  ///< By the rest of their names.
    Head usual = Head::next_token;
  };
  const std::map<std::string, Head> decoder = {{"ForCausalLM", Head::next_token},
                                               {"Model", Head::none}};
  const std::map<std::string, Row> families = {
      {"llama", {make_llama, "Llama", decoder}},
      {"mistral", {make_llama, "Mistral", decoder}},
      {"qwen2", {make_llama, "Qwen2", decoder}},
      {"qwen3", {make_llama, "Qwen3", decoder}},
      {"gpt2", {make_gpt2, "GPT2", {{"LMHeadModel", Head::next_token}, {"Model", Head::none}}}},
      {"bert",
       {make_bert,
        "Bert",
        {{"Model", Head::none},
         {"ForMaskedLM", Head::none},
         {"ForPreTraining", Head::none},
         {"ForSequenceClassification", Head::sequence_labels},
         {"ForTokenClassification", Head::token_labels}},
        Head::none}}};

  const auto family = families.find(config.word("model_type"));
  if (family == families.end()) {
    std::vector<std::string> names;
    names.reserve(families.size());
    for (const auto& [name, row] : families) names.push_back(name);
    config.refuse("model_type", fmt::format("It has {}.", fmt::join(names, ", ")));
  }
  if (config.has("auto_map")) config.refuse("auto_map", "The model needs Python code of its own.");
  if (config.has("quantization_config"))
    config.refuse("quantization_config", "Take the model that is not quantized, with --quantize.");
  config.require({{"pruned_heads", core::Json::object()},
                  {"per_layer_config", core::Json::object()},
                  {"transformers_weights", "model.safetensors"},
                  {"attention_chunk_size", nullptr},
                  {"add_cross_attention", false},
                  {"is_encoder_decoder", false},
                  {"is_causal", family->first != "bert"}});

  const Row& row = family->second;
  if (!config.has("architectures")) return {row.make, row.usual};
  for (const auto& [suffix, head] : row.heads) {
    if (config.json()["architectures"] == core::Json::array({row.prefix + suffix}))
      return {row.make, head};
  }
  config.refuse("architectures");
}

Activation activation_in(const SettingsFile& config, const std::string& setting,
                         const char* usual) {
  const std::map<std::string, Tensor (*)(const Tensor&)> all = {
      {"silu", swish},         {"swish", swish},         {"gelu", gelu_erf},
      {"gelu_new", gelu_tanh}, {"gelu_fast", gelu_tanh}, {"gelu_pytorch_tanh", gelu_tanh},
      {"relu", relu},          {"tanh", tanh},           {"quick_gelu", gelu_sigmoid}};
  const auto found = all.find(config.word(setting, usual));
  if (found == all.end()) config.refuse(setting);
  return found->second;
}

int64_t heads_in(const SettingsFile& config, const std::string& setting, int64_t whole,
                 std::optional<int64_t> usual) {
  const int64_t heads = config.count(setting, usual);
  if (whole % heads != 0) config.refuse(setting, fmt::format("It must divide {}.", whole));
  return heads;
}

Dropout dropout_in(const SettingsFile& config, const std::string& setting, double usual) {
  const double chance = config.number(setting, usual);
  if (chance > 1) config.refuse(setting, "It is a probability.");
  return Dropout(chance);
}

}  // namespace ferry::language
