#include "text/tokenizer/config.hpp"

#include <algorithm>
#include <filesystem>

#include "io/bytes.hpp"
#include "io/text.hpp"
#include "platform/files.hpp"

namespace ferry::text {
namespace {

AddedToken special_token(const Settings& entry) {
  AddedToken token = read_added_token(entry);
  token.is_special = true;
  if (entry.is_object()) token.is_normalized = entry["normalized"].flag(false);
  return token;
}

void read_special_tokens(const Settings& file, TokenizerConfig& config) {
  for (const std::string& key : file.keys()) {
    const Settings value = file[key];
    if (key == "additional_special_tokens" || key == "extra_special_tokens") {
      if (value.is_object()) {
        for (const std::string& name : value.keys())
          config.named_tokens[name] = special_token(value[name]);
      } else {
        for (const Settings& entry : value.elements())
          config.other_special_tokens.push_back(special_token(entry));
      }
    } else if (key.ends_with("_token") && (value.is_string() || value.is_object())) {
      config.named_tokens[key] = special_token(value);
    } else if (value.is_null()) {
      config.named_tokens.erase(key);
      config.default_names.erase(key);
    }
  }
}

/// `family` is a tokenizer's class or a model's type.
std::map<std::string, std::string> default_names(std::string family) {
  family = lower_case(family.substr(0, family.find("Tokenizer")));
  const std::string end = "<|endoftext|>";
  if (family == "gpt2") return {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}};
  if (family == "qwen2" || family == "qwen3")
    return {{"eos_token", end}, {"pad_token", end}, {"unk_token", end}};
  if (family == "llama" || family == "mistral" || family == "roberta" || family == "mpnet") {
    return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  }
  if (family == "bert" || family == "distilbert") {
    return {{"cls_token", "[CLS]"},
            {"mask_token", "[MASK]"},
            {"pad_token", "[PAD]"},
            {"sep_token", "[SEP]"},
            {"unk_token", "[UNK]"}};
  }
  return {};
}

std::optional<TemplateSource> default_template(const Settings& setting) {
  if (setting.is_string()) return TemplateSource{setting.source(), setting.string()};
  for (const Settings& entry : setting.elements()) {
    if (entry["name"].string() == "default")
      return TemplateSource{entry.source(), entry["template"].string()};
  }
  return {};
}

/// A link that leads nowhere counts, so that reading it reports the fault.
bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return exists(symlink_status(path, ignored));
}

Settings read_if_present(const std::filesystem::path& path) {
  return is_present(path) ? parse_settings(path, read_text_file(path)) : Settings();
}

}  // namespace

TokenizerConfig make_config(const Settings& settings, const Settings& token_map,
                            const Settings& model) {
  TokenizerConfig config = {.settings = settings,
                            .default_names = default_names(
                                settings["tokenizer_class"].string(model["model_type"].string(""))),
                            .chat_template = default_template(settings["chat_template"])};
  const Settings by_id = settings["added_tokens_decoder"];
  std::vector<std::string> ids = by_id.keys();
  // They come in alphabetical order, so this puts them in the order of their numbers.
  std::ranges::stable_sort(ids, {}, [](const std::string& id) { return id.size(); });
  for (const std::string& id : ids) config.added_tokens.push_back(read_added_token(by_id[id]));
  read_special_tokens(settings, config);
  // Transformers reads the older file only if the newer one has no list of tokens.
  if (by_id.is_null()) read_special_tokens(token_map, config);
  return config;
}

TokenizerConfig read_config(const std::string& folder) {
  const std::filesystem::path base = folder;
  const Settings settings = read_if_present(base / "tokenizer_config.json");
  const bool names_class = !settings["tokenizer_class"].is_null();
  TokenizerConfig config =
      make_config(settings, read_if_present(base / "special_tokens_map.json"),
                  names_class ? Settings() : read_if_present(base / "config.json"));
  if (const std::filesystem::path path = base / "chat_template.jinja"; is_present(path)) {
    config.chat_template = TemplateSource{path, read_text_file(path)};
  }
  return config;
}

std::string read_text_file(const std::string& path) {
  const core::InputFile file(path);
  check_memory(path, file.size());
  return file.start(file.size());
}

}  // namespace ferry::text
