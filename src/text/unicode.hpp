#pragma once

// Unicode's classes of characters, letter case and normal forms.

#include <utility>

#include "text/marked_text.hpp"

namespace ferry::text {

/// The property White_Space.
bool is_space(char32_t code);
/// The general category, such as "Lu".
std::string_view category_of(char32_t code);
/// What `\w` matches.
bool is_word_character(char32_t code);

void append_lower(MarkedText& text, char32_t code, bool is_marked);
void append_upper(MarkedText& text, char32_t code, bool is_marked);

/// The range of `text` that is left when characters that `is_cut` accepts leave the chosen ends.
template <class Predicate>
std::pair<size_t, size_t> trimmed_range(std::string_view text, bool left, bool right,
                                        const Predicate& is_cut) {
  size_t begin = 0, end = text.size();
  while (left && begin < end && is_cut(character_at(text, begin).code)) {
    begin += character_at(text, begin).size;
  }
  while (right && begin < end && is_cut(character_before(text, end).code)) {
    end -= character_before(text, end).size;
  }
  return {begin, end};
}

struct NormalForm {
  bool is_composed = false;    ///< NFC, not NFD.
  bool is_compatible = false;  ///< NFKC or NFKD.
};

/// A composed character is marked if any of its parts was.
MarkedText in_normal_form(const MarkedText& text, NormalForm form);

}  // namespace ferry::text
