#pragma once

#include "ferry/tokenizer.hpp"
#include "text/tokenizer/models/vocabulary.hpp"
#include "text/tokenizer/settings.hpp"

namespace ferry::text {

/// Puts special tokens around the ids of one text or two, and cuts them to a length.
class PostProcessor {
 public:
  /// `config` is tokenizer_config.json, which says from which side a text is cut.
  PostProcessor(const Settings& stage, const Settings& config, int64_t vocabulary_size);

  TokenPair operator()(Ids first, std::optional<Ids> second, const EncodeOptions& options) const;

 private:
  struct Item {
    enum class Kind { first, second, token } kind;
    TokenId id = 0;
    int32_t type_id = 0;
  };
  using Layout = std::vector<Item>;

  static Layout read_layout(const Settings& items, const Settings& tokens, int texts);
  void cut(Ids& ids, int64_t length) const;

  Layout single_, pair_;
  bool cuts_left_;
};

}  // namespace ferry::text
