#include "formats/text.hpp"

#include <iconv.h>

#include <cerrno>
#include <memory>

#include "ferry/error.hpp"

namespace ferry {

bool to_utf8(std::string_view bytes, const char* encoding, std::string& text) {
  iconv_t converter = ::iconv_open("UTF-8", encoding);
  if (converter == reinterpret_cast<iconv_t>(-1)) {
    throw FileError(std::string("This machine's C library cannot read text in ") + encoding + ".");
  }
  const std::unique_ptr<void, int (*)(iconv_t)> closing(converter, ::iconv_close);
  char* from = const_cast<char*>(bytes.data());
  for (size_t left = bytes.size(); left > 0;) {
    char piece[1 << 14];
    char* to = piece;
    size_t room = sizeof piece;
    const bool has_stopped =
        ::iconv(converter, &from, &left, &to, &room) == static_cast<size_t>(-1);
    const bool is_invalid = has_stopped && errno != E2BIG;
    text.append(piece, to);
    if (is_invalid) return false;
  }
  return true;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return lower;
}

}  // namespace ferry
