#pragma once

#include <memory>

#include "text/tokenizer/models/vocabulary.hpp"

namespace ferry::text {

/// What tokenizer.json calls the model: it cuts a word into the vocabulary's tokens.
class SubwordModel {
 public:
  virtual ~SubwordModel() = default;
  /// Appends the ids of a word that is not empty.
  virtual void encode(std::string_view word, Ids& ids) const = 0;
};

/// A vocabulary as a model sees it. Special tokens are often listed in it too, and no word may be
/// cut into one of those.
struct TextTokens {
  const Vocabulary& all;
  std::vector<bool> is_special;  ///< By id.

  std::optional<TokenId> find(std::string_view token) const {
    const std::optional<TokenId> id = all.find(token);
    return id && !is_special[*id] ? id : std::nullopt;
  }
};

std::unique_ptr<SubwordModel> make_bpe(const Settings& model, TextTokens tokens,
                                       const StringList& merges);
std::unique_ptr<SubwordModel> make_wordpiece(const Settings& model, TextTokens tokens);

}  // namespace ferry::text
