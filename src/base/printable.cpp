#include "base/printable.hpp"

#include <fmt/format.h>

#include <bit>
#include <cstdint>

namespace ferry::core {
namespace {

/// The bytes of the first character; 0 if it is not valid UTF-8, or has to be escaped.
size_t plain_length(std::string_view text) {
  const uint8_t first = text[0];
  const size_t length = std::countl_one(first);
  if (length == 0) return first >= ' ' && first != 0x7f ? 1 : 0;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  char32_t code = first & (0x7f >> length);
  for (const uint8_t byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3f);
  }
  // Below these are overlong forms, and the C1 controls.
  constexpr char32_t least[] = {0xa0, 0x800, 0x10000};
  const bool is_valid =
      code >= least[length - 2] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
  const bool steers = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return is_valid && !steers ? length : 0;
}

std::string escaped(uint8_t byte) {
  switch (byte) {
    case '\t': return "\\t";
    case '\n': return "\\n";
    case '\r': return "\\r";
    default: return fmt::format("\\x{:02x}", byte);
  }
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const size_t length = plain_length(text);
    if (length == 0) shown += escaped(text[0]);
    shown += text.substr(0, length);
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return shown;
}

}  // namespace ferry::core
