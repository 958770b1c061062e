#pragma once

// What Transformers keeps beside tokenizer.json.

#include <map>
#include <optional>

#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/settings.hpp"

namespace ferry::text {

struct TemplateSource {
  std::string path, text;
};

struct TokenizerConfig {
  Settings settings;  ///< All of tokenizer_config.json.
  /// Its own list of added tokens, whose flags come before tokenizer.json's.
  std::vector<AddedToken> added_tokens;
  /// By role, such as "eos_token". A template sees them by those names.
  std::map<std::string, AddedToken> named_tokens;
  std::vector<AddedToken> other_special_tokens;
  /// What Transformers' class for this model calls the tokens that the files do not name.
  std::map<std::string, std::string> default_names;
  std::optional<TemplateSource> chat_template;
};

/// From tokenizer_config.json, special_tokens_map.json and the model's config.json. Each may be
/// null.
TokenizerConfig make_config(const Settings& settings, const Settings& token_map,
                            const Settings& model);

/// From those files and chat_template.jinja, of which the folder need have none.
TokenizerConfig read_config(const std::string& folder);

/// The whole of a file.
std::string read_text_file(const std::string& path);

}  // namespace ferry::text
