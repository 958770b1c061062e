#include "text/template/lexer.hpp"

#include <algorithm>
#include <charconv>

#include "io/bytes.hpp"
#include "text/template/fault.hpp"
#include "text/unicode.hpp"

namespace ferry::text::jinja {
namespace {

using Kind = Token::Kind;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'); }

/// With "\n" for each kind of line end, and without one at the very end.
std::string with_plain_lines(std::string_view source) {
  std::string plain;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") plain += source[i] == '\r' ? '\n' : source[i];
  }
  if (plain.ends_with('\n')) plain.pop_back();
  return plain;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      read_data();
      if (accept("{#")) {
        skip_comment();
      } else if (!rest_.empty()) {
        read_tag();
      }
    }
    add(Kind::end, "");
    return std::move(tokens_);
  }

 private:
  char peek(size_t offset = 0) const { return offset < rest_.size() ? rest_[offset] : '\0'; }
  void add(Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  std::string_view advance(size_t size) {
    const std::string_view passed = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(passed, '\n'));
    rest_.remove_prefix(passed.size());
    return passed;
  }

  bool accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    advance(text.size());
    return true;
  }

  void skip_spaces() { advance(trimmed_range(rest_, true, false, is_python_space).first); }

  void read_data() {
    size_t size = 0;
    const auto opens_tag = [](char c) { return c == '{' || c == '%' || c == '#'; };
    while (size < rest_.size() && !(peek(size) == '{' && opens_tag(peek(size + 1)))) ++size;
    std::string_view data = rest_.substr(0, size);
    const size_t content_end = trimmed_range(data, false, true, is_python_space).second;
    if (peek(size + 2) == '-') {
      data = data.substr(0, content_end);
    } else if (size < rest_.size() && peek(size + 1) != '{' && peek(size + 2) != '+') {
      // A block or a comment that has only spaces before it on its line takes those along.
      const size_t offset = source_.size() - rest_.size(), line_start = data.rfind('\n') + 1;
      const bool sees_line_start = line_start > 0 || offset == 0 || source_[offset - 1] == '\n';
      if (sees_line_start && content_end <= line_start) data = data.substr(0, line_start);
    }
    if (!data.empty()) add(Kind::data, data);
    advance(size);
  }

  /// Passes the end of a tag, if it is next, and the whitespace that goes with it.
  bool accept_close(const std::string& close) {
    const bool is_output = close == "}}";
    if (accept("-" + close)) {
      skip_spaces();
    } else if (accept(close)) {
      if (!is_output) accept("\n");
    } else {
      return !is_output && accept("+" + close);
    }
    return true;
  }

  void skip_sign() {
    if (!accept("-")) accept("+");
  }

  void skip_comment() {
    skip_sign();
    const size_t close = rest_.find("#}");
    if (close == std::string_view::npos) throw Fault("a comment is not closed", line_);
    advance(close - (close > 0 && (peek(close - 1) == '-' || peek(close - 1) == '+') ? 1 : 0));
    accept_close("#}");
  }

  void read_tag() {
    const bool is_output = advance(2) == "{{";
    const int first_line = line_;
    add(is_output ? Kind::output : Kind::block, "");
    skip_sign();
    // "}}" inside a dict ends no tag.
    int open_braces = 0;
    for (skip_spaces(); open_braces > 0 || !accept_close(is_output ? "}}" : "%}"); skip_spaces()) {
      if (rest_.empty()) throw Fault("a tag is not closed", first_line);
      open_braces += peek() == '{' ? 1 : peek() == '}' ? -1 : 0;
      read_token();
    }
    add(Kind::close, "");
  }

  void read_token() {
    if (peek() == '"' || peek() == '\'') return read_string();
    if (is_digit(peek())) return read_number();
    if (is_letter(peek())) {
      size_t size = 1;
      while (is_letter(peek(size)) || is_digit(peek(size))) ++size;
      return add(Kind::name, advance(size));
    }
    for (const std::string_view symbol : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (accept(symbol)) return add(Kind::symbol, symbol);
    }
    const std::string_view character = advance(character_at(rest_, 0).size);
    if (character.find_first_of("+-*/%~<>=()[]{},.:|") == std::string_view::npos) {
      throw Fault("the character " + excerpt(character) + " has no meaning in a tag", line_);
    }
    add(Kind::symbol, character);
  }

  void read_number() {
    size_t size = 0;
    const auto pass_digits = [&](size_t lead) {
      if (!is_digit(peek(size + lead))) return;
      size += lead;
      while (is_digit(peek(size))) ++size;
    };
    pass_digits(0);
    // In "a.0.1" each number is an index.
    const bool is_index = tokens_.back().kind == Kind::symbol && tokens_.back().text == ".";
    if (peek(size) == '.' && !is_index) pass_digits(1);
    if ((peek(size) | 0x20) == 'e')
      pass_digits(peek(size + 1) == '-' || peek(size + 1) == '+' ? 2 : 1);
    add(Kind::number, advance(size));
  }

  void read_string() {
    const int first_line = line_;
    const std::string_view quote = advance(1);
    std::string value;
    while (!accept(quote)) {
      if (rest_.empty()) throw Fault("a string is not closed", first_line);
      if (accept("\\")) {
        read_escape(value);
      } else {
        value += advance(1);
      }
    }
    add(Kind::string, value);
  }

  void read_escape(std::string& value) {
    constexpr std::string_view letters = "abfnrtv\\'\"", meanings = "\a\b\f\n\r\t\v\\'\"";
    const char letter = peek();
    uint32_t code = 0;
    if (const size_t index = letters.find(letter); index != std::string_view::npos) {
      value += meanings[index];
      advance(1);
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
      const size_t size = letter == 'x' ? 3 : letter == 'u' ? 5 : 9;
      const std::string_view escape = advance(size);
      const char* end =
          std::from_chars(escape.data() + 1, escape.data() + escape.size(), code, 16).ptr;
      if (end - escape.data() != size || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) {
        throw Fault(fmt::format("an escape \\{} names no character", letter), line_);
      }
      append_character(value, code);
    } else if (letter >= '0' && letter <= '7') {
      const std::string_view digits = rest_.substr(0, 3);
      advance(std::from_chars(digits.data(), digits.data() + digits.size(), code, 8).ptr -
              digits.data());
      append_character(value, code);
    } else if (letter == 'N') {
      throw unsupported("the escape", "\\N", line_);
    } else if (!accept("\n")) {
      value += '\\';
    }
  }

  std::string_view source_, rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

bool is_python_space(char32_t code) { return is_space(code) || (code >= 0x1c && code <= 0x1f); }

std::vector<Token> lex(std::string_view source) { return Lexer(with_plain_lines(source)).run(); }

}  // namespace ferry::text::jinja
