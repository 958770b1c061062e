#include "text/tokenizer/added_tokens.hpp"

#include "text/unicode.hpp"

namespace ferry::text {
namespace {

bool touches_word(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && is_word_character(character_before(text, begin).code)) ||
         (end < text.size() && is_word_character(character_at(text, end).code));
}

}  // namespace

AddedToken read_added_token(const Settings& entry) {
  if (entry.is_string()) return {.content = entry.string(), .is_special = true};
  const bool is_special = entry["special"].flag(false);
  return {.content = entry["content"].string(),
          .is_special = is_special,
          .is_normalized = entry["normalized"].flag(!is_special),
          .is_single_word = entry["single_word"].flag(false),
          .strips_left = entry["lstrip"].flag(false),
          .strips_right = entry["rstrip"].flag(false)};
}

void AddedTokenFinder::add(std::string_view spelling, const AddedToken& token) {
  if (spelling.empty()) return;
  starts_token_[static_cast<unsigned char>(spelling[0])] = true;
  size_t node = 0;
  for (const char byte : spelling) {
    node = nodes_[node].children.try_emplace(byte, nodes_.size()).first->second;
    if (node == nodes_.size()) nodes_.emplace_back();
  }
  if (nodes_[node].token == nullptr) nodes_[node].token = &token;
}

AddedTokenFinder::Match AddedTokenFinder::longest_at(const MarkedText& text, size_t begin) const {
  if (!starts_token_[static_cast<unsigned char>(text.view()[begin])]) return {};
  Match longest;
  const Node* node = &nodes_.front();
  bool has_marks = false;
  for (size_t offset = begin; offset < text.size(); ++offset) {
    const auto child = node->children.find(text.view()[offset]);
    if (child == node->children.end()) break;
    node = &nodes_[child->second];
    has_marks = has_marks || text.is_marked(offset);
    if (node->token != nullptr && !(node->token->is_special && has_marks)) {
      longest = {node->token, offset + 1};
    }
  }
  return longest;
}

void AddedTokenFinder::split(const MarkedText& text, Ids& ids,
                             const std::function<void(size_t, size_t)>& take_rest) const {
  const std::string_view view = text.view();
  size_t done = 0;
  for (size_t offset = 0; offset < view.size();) {
    const auto [token, end] = longest_at(text, offset);
    if (token == nullptr) {
      ++offset;
    } else if (token->is_single_word && touches_word(view, offset, end)) {
      offset = end;
    } else {
      const size_t before =
          trimmed_range(view.substr(done, offset - done), false, token->strips_left, is_space)
              .second;
      if (before > 0) take_rest(done, done + before);
      ids.push_back(token->id);
      done = offset =
          end + trimmed_range(view.substr(end), token->strips_right, false, is_space).first;
    }
  }
  if (done < view.size()) take_rest(done, view.size());
}

}  // namespace ferry::text
