#include "text/tokenizer/pipeline.hpp"

#include <algorithm>

#include "io/bytes.hpp"

namespace ferry::text {

struct Pipeline::File {
  File(const std::string& source, std::string_view json)
      : root(parse_settings(source, json, &tables)), model(root["model"]) {
    if (!model.is_object()) throw model.error("is missing, so this is not a tokenizer");
    if (root["version"].string("1.0") != "1.0") throw root["version"].unsupported();
    // Older files do not name the model's type.
    const char* apparent = model["merges"].is_list()                      ? "BPE"
                           : model["vocab"].is_list()                     ? "Unigram"
                           : !model["max_input_chars_per_word"].is_null() ? "WordPiece"
                                                                          : "WordLevel";
    const std::string type = model["type"].string(apparent);
    if (type != "BPE" && type != "WordPiece") {
      throw model.error("is of the type " + excerpt(type) +
                        ", which ferry does not implement. It has BPE and WordPiece");
    }
    is_bpe = type == "BPE";
  }

  ModelTables tables;
  Settings root, model;
  bool is_bpe = false;
};

Pipeline::Pipeline(const std::string& source, std::string_view json, const TokenizerConfig& config)
    : Pipeline(File(source, json), config) {}

Pipeline::Pipeline(File file, const TokenizerConfig& config)
    : vocabulary_(std::move(file.tables.tokens), std::move(file.tables.ids), file.model),
      added_(gather_added_tokens(file.root["added_tokens"], config)),
      normalizer_(file.root["normalizer"], config.settings),
      pre_tokenizer_(file.root["pre_tokenizer"], config.settings),
      post_processor_(file.root["post_processor"], config.settings, vocabulary_size()),
      // Transformers does not clean up after BPE, whose spaces are the text's own.
      decoder_(file.root["decoder"],
               !file.is_bpe && config.settings["clean_up_tokenization_spaces"].flag(false)) {
  TextTokens tokens = {vocabulary_, std::vector<bool>(vocabulary_size())};
  for (const auto& [content, token] : added_.tokens) {
    std::string spelling = content;
    if (token.is_normalized) spelling = normalizer_({content, false}).view();
    (token.is_normalized ? normalized_finder_ : raw_finder_).add(spelling, token);
    added_by_id_[token.id] = {std::move(spelling), token.is_special};
    if (token.is_special) tokens.is_special[token.id] = true;
  }
  model_ = file.is_bpe ? make_bpe(file.model, std::move(tokens), file.tables.merges)
                       : make_wordpiece(file.model, std::move(tokens));
}

Pipeline::Added Pipeline::gather_added_tokens(const Settings& listed,
                                              const TokenizerConfig& config) const {
  Added added = {.next_id = static_cast<int64_t>(vocabulary_.count())};
  // As in `tokenizers`, an id in a list is not read: a token has the vocabulary's, or the next one.
  const auto add = [&](AddedToken token) {
    if (token.content.empty()) return;
    const auto known = added.tokens.find(token.content);
    token.id = known != added.tokens.end()
                   ? known->second.id
                   : vocabulary_.find(token.content).value_or(added.next_id);
    added.next_id = std::max<int64_t>(added.next_id, token.id + 1);
    added.tokens[token.content] = token;
  };
  const auto make_special = [&](const AddedToken& token) {
    const auto known = added.tokens.find(token.content);
    if (known == added.tokens.end()) return add(token);
    known->second.is_special = true;
  };
  for (const Settings& entry : listed.elements()) add(read_added_token(entry));
  for (const AddedToken& token : config.added_tokens) add(token);

  std::map<std::string, AddedToken> named = config.named_tokens;
  for (const auto& [name, content] : config.default_names) {
    if (!vocabulary_.find(content) && !added.tokens.contains(content)) continue;
    named.try_emplace(name, AddedToken{.content = content, .is_special = true});
  }
  // Those that are new take their ids in Transformers' order.
  for (const char* name : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                           "cls_token", "mask_token"}) {
    if (named.contains(name)) make_special(named[name]);
  }
  for (const auto& [name, token] : named) {
    make_special(token);
    added.names[name] = token.content;
  }
  for (const AddedToken& token : config.other_special_tokens) make_special(token);
  return added;
}

Ids Pipeline::encode(const MarkedText& text) const {
  Ids ids;
  const PreTokenizer::Take encode_word = [&](Piece word) { model_->encode(word.text, ids); };
  raw_finder_.split(text, ids, [&](size_t raw_begin, size_t raw_end) {
    const MarkedText normal = normalizer_(text.part(raw_begin, raw_end));
    normalized_finder_.split(normal, ids, [&](size_t begin, size_t end) {
      pre_tokenizer_.split({normal.view().substr(begin, end - begin), raw_begin == 0 && begin == 0},
                           encode_word);
    });
  });
  return ids;
}

std::optional<std::string_view> Pipeline::token_of(int64_t id, const DecodeOptions& options) const {
  const auto added = added_by_id_.find(id);
  if (added == added_by_id_.end()) return vocabulary_.token_of(id);
  if (added->second.is_special && options.skip_special_tokens) return {};
  return added->second.text;
}

int64_t Pipeline::vocabulary_size() const {
  return std::max<int64_t>(vocabulary_.id_limit(), added_.next_id);
}

std::optional<TokenId> Pipeline::id_of(std::string_view token) const {
  const auto added = added_.tokens.find(token);
  return added != added_.tokens.end() ? added->second.id : vocabulary_.find(token);
}

}  // namespace ferry::text
