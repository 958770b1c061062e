#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ferry::text::jinja {

struct Token {
  /// `data` is the text between tags, `output` is "{{", `block` is "{%", and `close` ends either.
  enum class Kind { data, output, block, close, name, string, number, symbol, end };
  Kind kind;
  std::string text;  ///< A string's is its value.
  int line;
};

/// The spaces that Python's `str.strip` and Jinja's "-" take away.
bool is_python_space(char32_t code);

/// Cuts a template into tokens, the last of which is `end`. Comments are dropped, and whitespace is
/// treated as with Jinja's `trim_blocks` and `lstrip_blocks`.
std::vector<Token> lex(std::string_view source);

}  // namespace ferry::text::jinja
