#pragma once

#include <string>
#include <string_view>

namespace ferry::text {

constexpr std::string_view replacement_character = "\xef\xbf\xbd";

constexpr bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

struct Character {
  char32_t code;
  size_t size;  ///< In bytes.
};

/// The character that starts at `offset` in valid UTF-8.
inline Character character_at(std::string_view text, size_t offset) {
  const auto lead = static_cast<unsigned char>(text[offset]);
  if (lead < 0x80) return {lead, 1};
  const size_t size = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  char32_t code = lead & (0x7f >> size);
  for (size_t i = 1; i < size; ++i) code = code << 6 | (text[offset + i] & 0x3f);
  return {code, size};
}

/// The character that ends at `offset` in valid UTF-8.
inline Character character_before(std::string_view text, size_t offset) {
  while (is_continuation(text[--offset])) continue;
  return character_at(text, offset);
}

size_t count_characters(std::string_view text);
void append_character(std::string& text, char32_t code);

/// Throws an Error that begins with `what` and gives the first bad byte.
void check_utf8(std::string_view bytes, std::string_view what);

/// Turns bytes that arrive in pieces into whole characters.
class Utf8Repair {
 public:
  /// What becomes one U+FFFD: each bad byte, or each longest start of a character, as Unicode
  /// recommends.
  enum class Unit { byte, subpart };
  explicit Utf8Repair(Unit unit) : unit_(unit) {}

  /// The start of a character is held until it is whole or proves broken.
  std::string push(std::string_view bytes);
  /// Gives up on what is held.
  std::string flush();

 private:
  void replace(size_t bytes, std::string& text) const;

  Unit unit_;
  std::string held_;
};

}  // namespace ferry::text
