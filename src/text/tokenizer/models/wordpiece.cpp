// WordPiece: the longest token that starts the word, then the longest that continues it, and so on.

#include "text/tokenizer/models/subword_model.hpp"
#include "text/utf8.hpp"

namespace ferry::text {
namespace {

class WordPiece final : public SubwordModel {
 public:
  WordPiece(const Settings& model, TextTokens tokens)
      : tokens_(std::move(tokens)),
        prefix_(model["continuing_subword_prefix"].string("##")),
        longest_word_(model["max_input_chars_per_word"].count(100)) {
    const std::optional<TokenId> unknown = tokens_.all.find(model["unk_token"].string("[UNK]"));
    if (!unknown) throw model["unk_token"].error("is not in the vocabulary");
    unknown_ = *unknown;
  }

  void encode(std::string_view word, Ids& ids) const override {
    const size_t before = ids.size();
    if (count_characters(word) <= longest_word_ && cut(word, ids)) return;
    ids.resize(before);
    ids.push_back(unknown_);
  }

 private:
  /// False if some part of the word has no token.
  bool cut(std::string_view word, Ids& ids) const {
    std::string candidate;
    for (size_t begin = 0; begin < word.size();) {
      const size_t prefix_size = begin == 0 ? 0 : prefix_.size();
      candidate.assign(prefix_, 0, prefix_size)
          .append(word.substr(begin, tokens_.all.longest_token()));
      std::optional<TokenId> id;
      // A candidate that ends inside a character is not UTF-8, and so is no token.
      while (candidate.size() > prefix_size) {
        id = tokens_.find(candidate);
        if (id) break;
        candidate.pop_back();
      }
      if (!id) return false;
      ids.push_back(*id);
      begin += candidate.size() - prefix_size;
    }
    return true;
  }

  TextTokens tokens_;
  std::string prefix_;
  size_t longest_word_;
  TokenId unknown_ = 0;
};

}  // namespace

std::unique_ptr<SubwordModel> make_wordpiece(const Settings& model, TextTokens tokens) {
  return std::make_unique<WordPiece>(model, std::move(tokens));
}

}  // namespace ferry::text
