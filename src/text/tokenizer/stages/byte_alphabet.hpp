#pragma once

// GPT-2's spelling of bytes as visible characters. A byte that Latin-1 prints stands for itself,
// and the others take the codes from U+0100 on, in order.

#include <array>
#include <cstdint>

namespace ferry::text {

inline constexpr std::array<char32_t, 256> character_of_byte = [] {
  std::array<char32_t, 256> characters = {};
  char32_t next = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    characters[byte] = is_visible ? byte : next++;
  }
  return characters;
}();

/// -1 for a character that stands for no byte.
inline constexpr std::array<int16_t, 0x144> byte_of_character = [] {
  std::array<int16_t, 0x144> bytes = {};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte)
    bytes[character_of_byte[byte]] = static_cast<int16_t>(byte);
  return bytes;
}();

}  // namespace ferry::text
