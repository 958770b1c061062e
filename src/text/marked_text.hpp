#pragma once

#include <string>
#include <string_view>

#include "text/utf8.hpp"

namespace ferry::text {

/// Valid UTF-8 that knows which of its bytes are a user's. Those may be no part of a special token.
class MarkedText {
 public:
  MarkedText() = default;
  MarkedText(std::string_view text, bool is_marked) { append(text, is_marked); }

  std::string_view view() const { return text_; }
  size_t size() const { return text_.size(); }
  bool empty() const { return text_.empty(); }
  bool is_marked(size_t offset) const { return marks_[offset] != 0; }
  bool has_marks(size_t begin, size_t end) const {
    return std::string_view(marks_).substr(begin, end - begin).find('\1') != std::string_view::npos;
  }

  MarkedText part(size_t begin, size_t end) const {
    MarkedText result;
    result.append(*this, begin, end);
    return result;
  }

  void append(std::string_view text, bool is_marked) {
    text_ += text;
    marks_.resize(text_.size(), is_marked ? 1 : 0);
  }
  void append(char32_t code, bool is_marked) {
    append_character(text_, code);
    while (marks_.size() < text_.size()) marks_.push_back(is_marked ? 1 : 0);
  }
  void append(const MarkedText& other, size_t begin, size_t end) {
    text_.append(other.text_, begin, end - begin);
    marks_.append(other.marks_, begin, end - begin);
  }
  void append(const MarkedText& other) { append(other, 0, other.size()); }

  /// Calls `visit(code, is_marked)` for each character.
  template <class Visit>
  void each_character(const Visit& visit) const {
    for (size_t offset = 0; offset < size();) {
      const Character character = character_at(text_, offset);
      visit(character.code, is_marked(offset));
      offset += character.size;
    }
  }

 private:
  std::string text_;
  std::string marks_;  ///< 0 or 1 for each byte. A string, so that short texts allocate nothing.
};

}  // namespace ferry::text
