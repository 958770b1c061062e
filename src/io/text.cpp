#include "io/text.hpp"

#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <memory>

#include "ferry/error.hpp"
#include "platform/limits/memory.hpp"

namespace ferry {
namespace {

constexpr int composing = UTF8PROC_STABLE | UTF8PROC_COMPOSE;

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
}

std::string normalised(std::string_view text, int options, utf8proc_custom_func change = nullptr) {
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map_custom(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                          &result, static_cast<utf8proc_option_t>(options), change, nullptr);
  const std::unique_ptr<void, void (*)(void*)> freeing(result, std::free);
  if (size == UTF8PROC_ERROR_NOMEM) throw core::out_of_host_memory();
  return size < 0 ? std::string(text) : std::string(reinterpret_cast<const char*>(result), size);
}

}  // namespace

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

std::string unicode_lower_case(std::string_view text) {
  return normalised(text, 0, [](utf8proc_int32_t code, void*) { return utf8proc_tolower(code); });
}

std::string composed(std::string_view text) {
  return is_ascii(text) ? std::string(text) : normalised(text, composing);
}

std::string folded(std::string_view text) {
  if (is_ascii(text)) return lower_case(text);
  return normalised(text, composing | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);
}

}  // namespace ferry
