#include "io/images/png_chunks.hpp"

#include <zlib.h>

#include <algorithm>
#include <charconv>

#include "base/format.hpp"
#include "io/images/picture_decoder.hpp"

namespace ferry {
namespace {

/// Of compressed text, only so much is searched. Pillow refuses a file with more.
constexpr size_t longest_text = 1 << 20;

/// What follows the first `count` of that character; nothing if there are fewer.
std::string_view after(std::string_view text, char end, int count = 1) {
  for (; count > 0; --count) {
    const size_t at = text.find(end);
    if (at == std::string_view::npos) return {};
    text.remove_prefix(at + 1);
  }
  return text;
}

/// As much as can be unpacked.
std::string inflated(std::string_view packed) {
  std::string text(std::min<size_t>(longest_text, packed.size() * best_deflate_ratio), '\0');
  uLongf length = text.size();
  ::uncompress(reinterpret_cast<Bytef*>(text.data()), &length,
               reinterpret_cast<const Bytef*>(packed.data()), packed.size());
  text.resize(length);
  return text;
}

/// ImageMagick writes an empty line, a name and a length, and then lines of hexadecimal digits.
std::string raw_profile(const std::string& text) {
  std::string digits(after(text, '\n', 3)), bytes;
  std::erase_if(digits, [](char c) { return c == '\n' || c == '\r' || c == ' '; });
  for (size_t i = 0; i + 1 < digits.size(); i += 2) {
    uint8_t byte = 0;
    std::from_chars(&digits[i], &digits[i] + 2, byte, 16);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace

PngChunks::PngChunks(const std::string& source, std::string_view file) {
  // A chunk is its data's length, a type, the data and a checksum.
  constexpr size_t frame_bytes = 12;
  size_t start = png_mark.size();
  while (start + frame_bytes <= file.size()) {
    const size_t length = from_big_endian(number_at<uint32_t>(file, start));
    const std::string_view type = file.substr(start + 4, 4), data = file.substr(start + 8, length);
    if (type == "IEND") return;
    if (type == "eXIf") exif_ = data;
    if (type == "tEXt" || type == "zTXt" || type == "iTXt") {
      const std::string_view keyword = data.substr(0, data.find('\0'));
      const Text text = {type, after(data, '\0')};
      if (keyword == "exif" && type == "tEXt") exif_ = text.data;
      if (keyword == "Raw profile type exif") exif_in_hex_ = text;
      if (keyword == "XML:com.adobe.xmp") xmp_ = text;
    }
    start += frame_bytes + length;
  }
  throw FileError(fmt::format("{} is cut short: its chunks need at least {} bytes, found {}.",
                              source, start + frame_bytes, file.size()));
}

int PngChunks::orientation() const {
  return orientation_in(exif_.empty() ? raw_profile(exif_in_hex_.unpacked()) : std::string(exif_),
                        xmp_.unpacked());
}

std::string PngChunks::Text::unpacked() const {
  if (type == "tEXt" || data.size() < 2) return std::string(data);
  // zTXt has a method first. iTXt has a flag, a method, a language and a translated keyword.
  if (type == "zTXt") return inflated(data.substr(1));
  const std::string_view text = after(data.substr(2), '\0', 2);
  return data[0] != 0 ? inflated(text) : std::string(text);
}

}  // namespace ferry
