#pragma once

// The files of a model's folder, as Hugging Face publishes one.

namespace ferry::language {

constexpr const char* config_file = "config.json";
constexpr const char* generation_file = "generation_config.json";
constexpr const char* weights_file = "model.safetensors";
constexpr const char* index_file = "model.safetensors.index.json";
constexpr const char* tokenizer_files[] = {"tokenizer.json", "tokenizer_config.json",
                                           "special_tokens_map.json", "chat_template.jinja"};

}  // namespace ferry::language
