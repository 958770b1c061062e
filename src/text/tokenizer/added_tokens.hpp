#pragma once

#include <array>
#include <functional>
#include <map>

#include "text/marked_text.hpp"
#include "text/tokenizer/models/vocabulary.hpp"

namespace ferry::text {

/// A token that is found in the text before the text is cut into words.
struct AddedToken {
  std::string content;
  TokenId id = 0;
  bool is_special = false;
  bool is_normalized = false;   ///< It is looked for after normalising, and not before.
  bool is_single_word = false;  ///< It does not count if a letter or digit touches it.
  bool strips_left = false;     ///< It takes the spaces before it along.
  bool strips_right = false;
};

/// From an object with "content" and the flags, or from a string, which is a special token.
AddedToken read_added_token(const Settings& entry);

/// Finds added tokens in a text: the leftmost first, and of those the longest.
class AddedTokenFinder {
 public:
  /// `token` must outlive the finder. `spelling` is what is looked for.
  void add(std::string_view spelling, const AddedToken& token);

  /// Appends each token's id, and gives `take_rest` each range before, between and after them, in
  /// order. A special token does not count if any of its bytes is marked.
  void split(const MarkedText& text, Ids& ids,
             const std::function<void(size_t begin, size_t end)>& take_rest) const;

 private:
  /// Of a trie.
  struct Node {
    std::map<char, size_t> children;
    const AddedToken* token = nullptr;
  };
  struct Match {
    const AddedToken* token = nullptr;
    size_t end = 0;
  };

  Match longest_at(const MarkedText& text, size_t begin) const;

  std::vector<Node> nodes_ = {{}};
  std::array<bool, 256> starts_token_ = {};
};

}  // namespace ferry::text
