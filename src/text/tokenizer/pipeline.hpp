#pragma once

#include <unordered_map>

#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/config.hpp"
#include "text/tokenizer/models/subword_model.hpp"
#include "text/tokenizer/stages/decoder.hpp"
#include "text/tokenizer/stages/normalizer.hpp"
#include "text/tokenizer/stages/post_processor.hpp"
#include "text/tokenizer/stages/pre_tokenizer.hpp"

namespace ferry::text {

/// All that a tokenizer.json describes. Its parts point at each other, so it does not move.
class Pipeline {
 public:
  /// `json` is the text of the file at `source`.
  Pipeline(const std::string& source, std::string_view json, const TokenizerConfig& config);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  /// Without the post-processor's tokens.
  Ids encode(const MarkedText& text) const;
  const PostProcessor& post_processor() const { return post_processor_; }

  Decoder new_decoder() const { return decoder_; }
  /// What a decoder is to be given for this id, if anything.
  std::optional<std::string_view> token_of(int64_t id, const DecodeOptions& options) const;

  int64_t vocabulary_size() const;
  std::optional<TokenId> id_of(std::string_view token) const;
  /// Each special token that has a role, such as "eos_token".
  const std::map<std::string, std::string>& named_tokens() const { return added_.names; }

 private:
  struct File;
  struct Added {
    std::map<std::string, AddedToken, std::less<>> tokens;  ///< By content.
    std::map<std::string, std::string> names;
    int64_t next_id;
  };
  struct Spelled {
    std::string text;
    bool is_special;
  };

  Pipeline(File file, const TokenizerConfig& config);
  Added gather_added_tokens(const Settings& listed, const TokenizerConfig& config) const;

  Vocabulary vocabulary_;
  Added added_;
  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  PostProcessor post_processor_;
  Decoder decoder_;
  std::unique_ptr<SubwordModel> model_;
  AddedTokenFinder raw_finder_, normalized_finder_;
  std::unordered_map<int64_t, Spelled> added_by_id_;
};

}  // namespace ferry::text
