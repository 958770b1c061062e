#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer/settings.hpp"

namespace ferry::text {

using TokenId = int32_t;
using Ids = std::vector<int64_t>;

/// The model's tokens, by their text and by their ids.
class Vocabulary {
 public:
  /// `model` is for messages.
  Vocabulary(StringList tokens, std::vector<TokenId> ids, const Settings& model);

  /// How many tokens there are, and one more than the largest id. They differ if ids are left out.
  size_t count() const { return count_; }
  size_t id_limit() const { return entry_of_id_.size(); }
  /// In bytes.
  size_t longest_token() const { return longest_token_; }

  std::optional<TokenId> find(std::string_view token) const;
  std::optional<std::string_view> token_of(int64_t id) const;

 private:
  static constexpr int32_t absent = -1;
  size_t slot_of(std::string_view token) const;

  StringList tokens_;
  std::vector<TokenId> ids_;
  std::vector<int32_t> slots_;  ///< A hash table of entries, with linear probing.
  std::vector<int32_t> entry_of_id_;
  size_t count_ = 0, longest_token_ = 0;
};

}  // namespace ferry::text
