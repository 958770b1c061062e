#include "text/utf8.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ferry/error.hpp"

namespace ferry::text {
namespace {

struct Sequence {
  size_t valid;   ///< How many bytes could be the start of a character.
  size_t needed;  ///< How many that character takes.
};

Sequence sequence_at(std::string_view bytes, size_t offset) {
  const auto lead = static_cast<unsigned char>(bytes[offset]);
  if (lead < 0x80) return {1, 1};
  if (lead < 0xc2 || lead > 0xf4) return {0, 1};
  const size_t needed = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  int low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  int high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  size_t valid = 1;
  for (; valid < needed && offset + valid < bytes.size(); ++valid) {
    const auto byte = static_cast<unsigned char>(bytes[offset + valid]);
    if (byte < low || byte > high) break;
    low = 0x80;
    high = 0xbf;
  }
  return {valid, needed};
}

}  // namespace

size_t count_characters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, is_continuation);
}

void append_character(std::string& text, char32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  const int following = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xff80 >> following | code >> 6 * following);
  for (int i = following - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> 6 * i & 0x3f));
}

void check_utf8(std::string_view bytes, std::string_view what) {
  for (size_t offset = 0; offset < bytes.size();) {
    const auto [valid, needed] = sequence_at(bytes, offset);
    if (valid < needed) {
      throw Error(fmt::format(
          "{} is not UTF-8: the byte 0x{:02x} at offset {} starts no whole character. Convert it "
          "to UTF-8 first.",
          what, static_cast<unsigned char>(bytes[offset]), offset));
    }
    offset += valid;
  }
}

std::string Utf8Repair::push(std::string_view bytes) {
  held_ += bytes;
  std::string text;
  size_t offset = 0;
  while (offset < held_.size()) {
    const auto [valid, needed] = sequence_at(held_, offset);
    if (valid < needed && offset + valid == held_.size()) break;
    const size_t size = std::max<size_t>(valid, 1);
    if (valid == needed) {
      text.append(held_, offset, size);
    } else {
      replace(size, text);
    }
    offset += size;
  }
  held_.erase(0, offset);
  return text;
}

std::string Utf8Repair::flush() {
  std::string text;
  if (!held_.empty()) replace(held_.size(), text);
  held_.clear();
  return text;
}

void Utf8Repair::replace(size_t bytes, std::string& text) const {
  for (size_t i = 0; i < (unit_ == Unit::byte ? bytes : 1); ++i) text += replacement_character;
}

}  // namespace ferry::text
